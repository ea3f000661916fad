// What needs only one transport: arguments, threads, forks, and peers that misbehave.

#include <poll.h>
#include <sys/wait.h>

#include <rdmio/rdmio.hpp>

#include <future>
#include <thread>

#include "engine/engine_case.hpp"
#include "engine/engine_frame.hpp"
#include "engine/lease_core.hpp"
#include "support/certificates.hpp"

namespace rdmio::test {
namespace {

constexpr std::string_view any_port = "tcp://127.0.0.1:0";

TEST(engine, refuses_wrong_pools_and_leases) {
  engine own;
  std::string bytes(128, 'x');
  const std::span all(bytes);
  const auto pool_of = [&](const std::vector<pool_region>& regions, std::size_t block_bytes) {
    return own.register_pool(regions, block_bytes).wait();
  };
  constexpr errc wrong = errc::invalid_argument;
  EXPECT_FAILS(pool_of({}, 1), wrong, "1 to 65536 regions");
  EXPECT_FAILS(pool_of({all.first(0)}, 1), wrong, "region 0 is empty");
  EXPECT_FAILS(pool_of({all}, 0), wrong, "at least 1");
  EXPECT_FAILS(pool_of({all}, 48), wrong, "no multiple");
  EXPECT_FAILS(pool_of({all.first(32), all.last(64)}, 32), wrong, "region 1 has 64 bytes");
  EXPECT_FAILS(pool_of({all.subspan(32, 64), all.first(64)}, 32), wrong, "regions 1 and 0 overlap");

  const engine_pool constant = pool_of({std::as_bytes(all)}, 32).value();
  EXPECT_OK(constant.lease({0}, rights::read, 1s));
  EXPECT_FAILS(constant.lease({0}, rights::write, 1s), wrong, "read-only");
  const engine_pool pool = pool_of({all}, 32).value();
  EXPECT_FAILS(pool.lease({4}, rights::read, 1s), wrong, "out of range");
  EXPECT_FAILS(pool.lease({1, 1}, rights::write, 1s), wrong, "twice");
  EXPECT_FAILS(pool.lease({0}, rights::read_write, 1s), wrong, "either");
  EXPECT_FAILS(pool.lease({0}, rights::read, 0s), wrong, "ttl");
  EXPECT_FAILS(pool.lease({0}, rights::read, duration::max()), wrong, "ttl");
  EXPECT_FAILS(pool.lease(std::vector<int>(max_listed_blocks + 1), rights::read, 1s),
               errc::too_large);
  const test_pool large(own, 1, 4096, 1, 1);
  EXPECT_FAILS(large.pool.lease({7, 9, 7}, rights::write, 1s), wrong, "block 7 is named twice");
  EXPECT_THROW(engine({.threads = 257}), std::invalid_argument);
}

TEST(engine, may_use_its_own_lease_unless_source_and_destination_overlap) {
  engine own;
  test_pool both(own, 1, 4, 64, 1);
  const auto self = own.connect(own.listen("auto://127.0.0.1:0")->address()).wait().value();
  EXPECT_EQ(self.transport().kind, transport_kind::shm);
  const auto lease = both.pool.lease({0, 1}, rights::read, 1h).value();
  EXPECT_FAILS(self.read(both.pool, {1, 2}, lease.token()).wait(), errc::invalid_argument,
               "block 1 is both a source and a destination");
  EXPECT_OK(self.read(both.pool, {3, 2}, lease.token()).wait());
  EXPECT_EQ(both.block(3), both.block(0));
}

TEST(engine, takes_the_options_of_connections) {
  engine own;
  const auto filter = [](const connect_request& client) {
    return client.greeting == "friend" ? verdict::accept() : verdict::reject("who?");
  };
  const std::string address =
      own.listen(any_port, {.filter = filter, .connection = {.max_message_size = 4096}})->address();
  EXPECT_FAILS(own.connect(address).wait(), errc::rejected, "who?");
  EXPECT_FAILS(own.connect(address + "?max_message_size=100", {.greeting = "friend"}).wait(),
               errc::invalid_argument, "at least 2 KiB");
  const auto peer = own.connect(address, {.greeting = "friend"}).wait().value();
  EXPECT_OK(peer.send(std::string(4096, 'x')).wait());
  EXPECT_FAILS(peer.send(std::string(4097, 'x')).wait(), errc::too_large, "allows 4096");
}

TEST(engine, tells_who_a_peer_has_proved_to_be) {
  engine own;
  const std::string query = '?' + certificate_query();
  const auto listener = own.listen(std::string(any_port) + query).value();
  EXPECT_FAILS(own.connect(listener.address()).wait(), errc::access_denied);
  EXPECT_EQ(own.connect(listener.address() + query).wait()->identity(), "localhost");
  EXPECT_EQ(listener.accept().wait()->identity(), "localhost");
}

TEST(engine, serves_many_threads_that_time_out_and_revoke) {
  constexpr int threads = 4;
  engine owner;
  engine client;
  test_pool lent(owner, 2, threads, 32 << 10, 1);
  test_pool own(client, 2, threads, 32 << 10, 2);
  const std::string address = owner.listen("auto://127.0.0.1:0")->address();
  const std::array peers{client.connect(address).wait().value(),
                         client.connect(address + "?transports=tcp").wait().value()};
  const auto fill = [](test_pool& in, int block, int value) {
    for (const auto& each : in.regions)
      std::memset(each->bytes.data() + (block << 15), value, std::size_t{1} << 15);
  };
  const auto work = [&](int block) {
    for (int round = 0; round < 60; ++round) {
      const bool reads = round % 2 == 0;
      fill(reads ? lent : own, block, round);
      const auto lease = lent.pool.lease({block}, reads ? rights::read : rights::write, 1h).value();
      const engine_peer& peer = peers[round / 2 % 2];
      const auto moving = reads ? peer.read(own.pool, {block}, lease.token())
                                : peer.write(own.pool, {block}, lease.token());
      if (round % 5 == 0) static_cast<void>(lease.revoke());
      const auto moved = moving.wait(round % 3 == 0 ? round * 10us : 60s);
      EXPECT_TRUE(moved || round % 5 == 0 || moved.error() == errc::timed_out);
      EXPECT_OK(lease.revoke().wait(0s));
      EXPECT_TRUE(!moved || own.block(block) == lent.block(block));
    }
  };
  std::array<std::jthread, threads> running;
  for (int i = 0; i < threads; ++i) running[i] = std::jthread(work, i);
}

TEST(engine, tells_a_queue_and_refuses_to_block_a_callback) {
  engine own;
  const test_pool lent(own, 1, 1, 64, 1);
  const auto lease = lent.pool.lease({0}, rights::read, 1h).value();
  const engine_queue queue;
  pollfd watched{queue.fd(), POLLIN, 0};
  queue.watch(lease.ended(), 7);
  std::promise<void> called;
  const auto never = own.listen(any_port)->accept();
  lease.ended().then([&] {
    EXPECT_THROW(static_cast<void>(never.wait()), std::logic_error);
    called.set_value();
  });
  EXPECT_EQ(::poll(&watched, 1, 0), 0);
  ASSERT_OK(lease.renew(1ms));
  EXPECT_EQ(::poll(&watched, 1, 60'000), 1);
  EXPECT_EQ(queue.pop(), 7);
  EXPECT_EQ(queue.pop(), std::nullopt);
  EXPECT_EQ(::poll(&watched, 1, 0), 0);
  called.get_future().wait();
  own.close();
}

TEST(engine, forgets_the_watchers_of_a_lease_that_nobody_can_hear) {
  detail::lease_core lease(std::make_shared<detail::engine_core>(engine_options{.threads = 0}), {},
                           rights::read);
  const auto held = lease.watch(1);
  bool called = false;
  lease.watch(1)->then([&] { called = true; });
  std::vector<std::weak_ptr<detail::engine_job>> dropped;
  while (dropped.size() < 1000) dropped.emplace_back(lease.watch(1));
  EXPECT_GT(std::ranges::count_if(dropped, [](const auto& each) { return each.expired(); }), 950);
  lease.count_transfer();
  EXPECT_TRUE(held->done());
  EXPECT_TRUE(called);
}

TEST(engine, fails_in_a_forked_child_and_goes_on_in_the_parent) {
  std::optional<engine> own(std::in_place);
  std::optional<test_pool> both(std::in_place, *own, 1, 2, 64, 1);
  std::optional self = own->connect(own->listen(any_port)->address()).wait().value();
  const auto lease = both->pool.lease({0}, rights::read, 1h).value();
  const auto ended = lease.ended();
  const pid_t child = ::fork();
  if (child == 0) {
    const std::array outcomes{self->read(both->pool, {1}, lease.token()).wait(), lease.renew(1s),
                              lease.revoke().wait(), self->send("x").wait(),
                              engine_operation<>(ended).wait()};
    self.reset();
    both.reset();
    own.reset();
    ::_exit(!std::ranges::all_of(outcomes, [](const result<>& each) {
      return !each && each.error().message().contains("before a fork");
    }));
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_OK(self->read(both->pool, {1}, lease.token()).wait());
}

/// A plain connection that speaks the engine's frames, and reads only when it is told to.
class scripted_client : public testing::Test {
 protected:
  using kind = detail::engine_frame_kind;

  void say(detail::engine_frame_header header, std::span<const std::byte> body = {}) {
    static_cast<void>(loop_.run(link_.send(detail::wire_bytes(header), body)));
  }
  void start_over() {
    link_ = loop_.run(connect(loop_, listener_.address())).value();
    say({kind::client_hello, 0, 1});
    ASSERT_OK(loop_.run(link_.receive()));
  }
  engine_lease ask(rights what) {
    const engine_lease lease = lent_.pool.lease({2, 0}, what, 1h).value();
    const detail::request_body asked{lease.token(), {2, 1, lent_.pool.block_bytes()}};
    say({kind::request, std::to_underlying(what), 1}, detail::wire_bytes(asked));
    return lease;
  }
  /// Drops what comes meanwhile.
  bool is_cut_off() {
    result<message> got;
    while (got) got = loop_.run(link_.receive().timeout(60s));
    return got.error() == errc::peer_lost;
  }

  engine owner_;
  test_pool lent_{owner_, 1, 3, 4096, 1};
  engine_listener listener_ = owner_.listen(any_port).value();
  loop loop_;
  connection link_;
};

TEST_F(scripted_client, that_stops_within_a_slice_delays_no_revoke_and_lands_nothing_later) {
  start_over();
  const auto lease = ask(rights::write);
  ASSERT_OK(loop_.run(link_.receive()));
  const std::array<std::uint32_t, 2> sizes{4096, 4096};
  const std::string piece(4096, '!');
  say({kind::client_slice, 0, 1}, detail::wire_bytes(sizes));
  ASSERT_OK(loop_.run(link_.send(piece)));
  ASSERT_OK(loop_.run(link_.flush()));
  ASSERT_OK(lease.revoke().wait());
  const auto before = lent_.contents();
  ASSERT_OK(loop_.run(link_.send(piece)));
  say({kind::client_done, 0, 1});
  say({kind::message});
  EXPECT_OK(listener_.accept().wait()->receive().wait());
  EXPECT_TRUE(lent_.contents() == before);
  EXPECT_FAILS(lease.finished().wait(), errc::access_denied);
}

TEST_F(scripted_client, reaches_nothing_beyond_its_lease) {
  const auto before = lent_.contents();
  const std::string piece(8192, '!');
  start_over();
  const auto to_read = ask(rights::read);
  say({kind::client_slice, 0, 1}, detail::wire_bytes(std::uint32_t{4096}));
  ASSERT_OK(loop_.run(link_.send(std::span(piece).first(4096))));
  say({kind::verdict, 0, 1});
  EXPECT_TRUE(is_cut_off());

  start_over();
  const auto to_write = ask(rights::write);
  ASSERT_OK(loop_.run(link_.receive()));
  say({kind::client_slice, 0, 1}, detail::wire_bytes(std::uint32_t{8192}));
  static_cast<void>(loop_.run(link_.send(piece)));
  EXPECT_TRUE(is_cut_off());
  EXPECT_OK(lent_.pool.close().wait());
  EXPECT_TRUE(lent_.contents() == before);
}

TEST_F(scripted_client, is_cut_off_for_a_frame_that_breaks_the_rules) {
  const std::vector<std::byte> window(4 << 20);
  const std::vector<std::function<void()>> offences{
      [&] { say({kind{99}}); },
      [&] { static_cast<void>(loop_.run(link_.send("short"))); },
      [&] { say({kind::credit, 0, 1}); },
      [&] { say({kind::request, 1, 1}); },
      [&] { say({kind::client_slice, 0, 1}); },
      [&] { ask(rights::read), ask(rights::read); },
      [&] { say({kind::message}, window), say({kind::message}); }};
  for (const auto& offence : offences) {
    start_over();
    offence();
    EXPECT_TRUE(is_cut_off()) << &offence - offences.data();
  }
}

TEST_F(scripted_client, and_an_engine_tell_that_the_other_is_of_another_kind) {
  link_ = loop_.run(connect(loop_, listener_.address())).value();
  static_cast<void>(loop_.run(link_.send("this is no hello of an engine")));
  EXPECT_TRUE(is_cut_off());

  auto plain = listen(loop_, any_port).value();
  const auto dialling = owner_.connect(plain.address());
  link_ = loop_.run(plain.accept()).value();
  ASSERT_OK(loop_.run(link_.send(loop_.run(link_.receive()).value())));
  EXPECT_FAILS(dialling.wait(), errc::protocol, "is no engine");
}

TEST(engine, forgets_the_oldest_peers_that_have_left_unaccepted) {
  // With one loop at each end, they leave in order.
  engine owner({.threads = 1});
  engine client({.threads = 1});
  const auto listener = owner.listen(any_port).value();
  for (int i = 0; i < 1040; ++i) {
    const auto peer = client.connect(listener.address()).wait().value();
    static_cast<void>(peer.send(std::to_string(i)));
    ASSERT_OK(peer.close().wait());
  }
  const int oldest = std::stoi(std::string(listener.accept().wait()->receive().wait()->text()));
  EXPECT_GT(oldest, 0);
  EXPECT_LE(oldest, 16);
}

}  // namespace
}  // namespace rdmio::test
