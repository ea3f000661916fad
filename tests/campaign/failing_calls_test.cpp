#include <cerrno>
#include <set>

#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"

namespace rdmio::campaign {
namespace {

/// A window is offered, used in every way and revoked, and a message is fetched.
result<> use_memory(rig& ends) {
  const std::string_view bytes = payload(6 * kib, 1);
  loop& home = ends.scene.loop_at(0);
  buffer owned = home.allocate(bytes.size()).value();
  buffer back = home.allocate(bytes.size()).value();
  const memory source = home.pin(bytes).value();
  const auto same = [&] {
    if (std::ranges::equal(back.bytes(), source.bytes())) return result<>();
    return result<>(std::unexpect, errc::protocol, "bytes have changed on their way");
  };
  const auto status = [](const result<std::uint64_t>& got) {
    return got ? result<>() : std::unexpected(got.error());
  };

  auto offered = ends.finish(ends.server.expose(owned, rights::read_write | rights::atomic));
  if (!offered) return std::unexpected(offered.error());
  const remote_window there = offered->remote();
  auto step = ends.transfer(ends.server, ends.client, 16);
  if (step) step = status(ends.finish(ends.client.fetch_add(there, 0, 1)));
  if (step) step = ends.finish(ends.client.write(source, there));
  if (step) step = ends.finish(ends.client.read(back, there));
  if (step) step = same();
  if (step) step = ends.finish(offered->revoke());
  std::ranges::fill(back.bytes(), std::byte{});
  if (step) ends.client.send(source).then([](const result<>&) {});
  if (step) step = status(ends.finish(ends.server.receive_into(back)));
  if (step) step = ends.run(ends.client.flush());
  // Nothing may use the memory once it is gone.
  if (!step) ends.drop();
  return step ? same() : step;
}

/// A connection's whole life. It stops at the first failure.
result<> live_once(rig& ends, bool sharing, bool keys) {
  auto step = ends.open({.receive_window = 4 * kib,
                         .zero_copy_threshold = 4 * kib,
                         .queue_depth = 8,
                         .packet_size = 4 * kib,
                         .shared_receives = sharing,
                         .shared_keys = keys});
  if (step) step = ends.exchange();
  // Past the window, and enough for the receive buffers to grow.
  if (step)
    step =
        ends.transfer(ends.client, ends.server, std::min(24 * kib, ends.client.max_message_size()));
  if (step && !ends.url.starts_with("qpid")) step = use_memory(ends);
  // Long enough for a probe.
  if (step) ends.scene.run_for(4s);
  if (step) step = ends.transfer(ends.server, ends.client, 100, 4);
  if (step) step = ends.run(ends.server.flush());
  if (step) step = ends.run(ends.client.close());
  if (step) step = ends.run(ends.server.close());
  ends.drop();
  ends.scene.run_for(4s);
  return step;
}

testing::AssertionResult is_clear(const error& failure) {
  static const std::set plausible = {errc::no_device, errc::no_resources, errc::io_error,
                                     errc::peer_lost, errc::refused,      errc::unreachable};
  const bool relayed = failure.message().contains("the server refused: ");
  if ((relayed || plausible.contains(failure.kind())) &&
      failure.message() != error(failure.kind()).message())
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << failure.message();
}

/// Fails the first call, then the second, and so on until a life has fewer calls than that. The
/// runs with EIO also set `shared_keys`.
void fail_each_call(const sim::profile& card, int number, std::string_view url = server_url,
                    bool sharing = false) {
  std::set<std::string_view> failed;
  for (std::uint64_t nth = 1; !testing::Test::HasFailure(); ++nth) {
    rig ends(card);
    ends.url = url;
    ends.fabric().fail_call(nth, number);
    // An end that has failed takes its keys with it.
    ends.scene.excuses_trespass = [&ends] { return !ends.fabric().failed_call().empty(); };
    const auto outcome = live_once(ends, sharing, number == EIO);
    const std::string_view name = ends.fabric().failed_call();
    if (name.empty()) {
      EXPECT_OK(outcome);
      break;
    }
    SCOPED_TRACE("call " + std::to_string(nth) + ", " + std::string(name));
    failed.insert(name);
    // On Qpid's wire an end that has failed looks like one that has closed.
    const bool looks_closed =
        url.starts_with("qpid") && !outcome &&
        (outcome.error() == errc::end_of_stream || outcome.error() == errc::peer_closed);
    if (!outcome && !looks_closed) {
      EXPECT_TRUE(is_clear(outcome.error()));
    }
    // Two idle spells of 4 s, and no timeout.
    EXPECT_LT(ends.scene.now(), 9s);
    EXPECT_TRUE(ends.fabric().live() == sim::object_counts{}) << "objects have leaked";
    // One failure must not spoil the loop.
    ASSERT_OK(ends.open());
    EXPECT_OK(ends.exchange());
  }
  if (testing::Test::HasFailure()) return;
  EXPECT_EQ(failed.contains("ibv_post_srq_recv"), sharing);
  for (const char* name : {"ibv_reg_mr", "ibv_modify_qp", "ibv_post_send", "ibv_dealloc_pd"})
    EXPECT_TRUE(failed.contains(name)) << name;
  for (const char* name : {"rdma_create_event_channel", "rdma_listen", "rdma_connect",
                           "rdma_accept", "rdma_disconnect"}) {
    EXPECT_EQ(failed.contains(name), url != verbs_url) << name;
  }
}

TEST(each_failing_call, on_connectx_gives_a_clear_error_and_leaks_nothing) {
  for (const int number : {EIO, ENOMEM}) fail_each_call(sim::profile::connectx(), number);
}

TEST(each_failing_call, on_iwarp_gives_a_clear_error_and_leaks_nothing) {
  for (const int number : {EIO, ENOMEM}) fail_each_call(sim::profile::iwarp(), number);
}

TEST(each_failing_call, on_minimal_gives_a_clear_error_and_leaks_nothing) {
  for (const int number : {EIO, ENOMEM}) fail_each_call(sim::profile::minimal(), number);
}

TEST(each_failing_call, of_verbs_urls_gives_a_clear_error_and_leaks_nothing) {
  fail_each_call(sim::profile::connectx(), EIO, verbs_url);
  fail_each_call(sim::profile::minimal(), ENOMEM, verbs_url);
}

TEST(each_failing_call, with_shared_receives_gives_a_clear_error_and_leaks_nothing) {
  fail_each_call(sim::profile::connectx(), ENOMEM, server_url, true);
}

TEST(each_failing_call, of_qpid_urls_gives_a_clear_error_and_leaks_nothing) {
  fail_each_call(sim::profile::connectx(), EIO, "qpid://192.0.2.1:7471");
}

}  // namespace
}  // namespace rdmio::campaign
