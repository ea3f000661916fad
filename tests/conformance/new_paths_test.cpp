// Queue pairs that fail under traffic, while both ends live.

#include <rdmio/verbs/device.hpp>

#include "api/connection_access.hpp"
#include "conformance/memory_fixture.hpp"
#include "path/tls/tls_link.hpp"
#include "transport/rdma/pair_link.hpp"
#include "transport/rdma/software_drivers.hpp"

namespace rdmio::test {
namespace {

class new_paths : public memory_case {
 protected:
  /// Once both ends have a path.
  void fail_queue_pair(connection& end) {
    using detail::connection_access;
    ASSERT_TRUE(eventually([this] {
      return client_.stats().failovers == failures_ && server_.stats().failovers == failures_;
    }));
    ++failures_;
    detail::link& carrier = connection_access::core(end).carrier();
    auto& link = static_cast<detail::pair_link&>(
        environment_->encrypts() ? static_cast<detail::tls_link&>(carrier).transport() : carrier);
    link.parts()->pair.to_error().value();
    // With shared receives, only a request that fails would show it.
    link.probe_peer();
  }

  std::uint64_t failures_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, new_paths, testing::ValuesIn(subjects()), subject_name);

TEST_P(new_paths, carry_every_message_whole_once_and_in_order) {
  open();
  listener_.close();
  const series sizes = mixed_sizes(600, 100 * kib);
  std::array work{start(send_series(client_, sizes)), start(send_series(server_, sizes)),
                  start(receive_series(client_, sizes)), start(receive_series(server_, sizes))};
  for (const std::uint64_t count : {1, 50, 150, 300}) {
    ASSERT_TRUE(eventually([&] { return server_.stats().messages_received >= count; }));
    fail_queue_pair(failures_ % 2 == 0 ? client_ : server_);
  }
  for (auto& each : work) EXPECT_OK(each.wait());
  EXPECT_OK(run(client_.close()));
}

TEST_P(new_paths, follow_a_destroyed_window_only_where_its_key_could_still_be_in_use) {
  const auto card = verbs::device::open(environment_->device()).value().query().value();
  shares_keys_ = true;
  open();
  const auto failovers_after_destroying = [this](memory_view bytes) {
    const std::uint64_t before = server_.stats().failovers;
    share(bytes, rights::read).local = {};
    EXPECT_TRUE(works(client_, server_));
    return server_.stats().failovers - before;
  };
  std::string bytes = pattern(4096);
  EXPECT_EQ(failovers_after_destroying(bytes), uses_card() && detail::is_soft_iwarp(card) ? 1 : 0);
  // A pin's registration outlasts its window.
  const memory pinned = loop_->pin(bytes).value();
  EXPECT_EQ(failovers_after_destroying(pinned),
            uses_card() && (detail::is_soft_iwarp(card) || detail::is_soft_roce(card)) ? 1 : 0);
}

TEST_P(new_paths, finish_transfers_and_give_windows_new_keys) {
  open();
  const std::string content = pattern(400 * kib);
  buffer target = blank(content.size());
  const offer shared = share(target, rights::read_write);
  const buffer source = filled(content);
  for (connection* const failing : {&client_, &server_}) {
    buffer back = blank(content.size());
    spoil(target, '\0');
    auto writing = start(client_.write_then_send(source, shared.remote, 0, "written"));
    auto reading = start(client_.read(back, shared.remote));
    auto sending = start(client_.send(source));
    fail_queue_pair(*failing);
    EXPECT_EQ(next_text(server_), "written");
    EXPECT_TRUE(text_of(target) == content);
    EXPECT_TRUE(next_text(server_) == content);
    EXPECT_OK(writing.wait());
    EXPECT_OK(reading.wait());
    EXPECT_OK(sending.wait());
    EXPECT_TRUE(text_of(back) == content);
  }

  ASSERT_TRUE(works(client_, server_));
  const auto transfers = [this] {
    return client_.stats().work_requests - client_.stats().packets_sent;
  };
  const std::uint64_t before = transfers();
  EXPECT_OK(run(client_.write(source, shared.remote)));
  EXPECT_EQ(transfers() > before, uses_card());
}

TEST_P(new_paths, keep_independent_writes_in_their_order) {
  open();
  buffer target = blank(scaled(16 * mib, 2 * mib));
  const offer shared = share(target, rights::write);
  const buffer large = filled(std::string(target.size(), 'a'));
  auto first = start(client_.write(large, shared.remote).independent());
  auto second = start(client_.write("the tail"sv, shared.remote, target.size() - 8).independent());
  fail_queue_pair(client_);
  EXPECT_OK(first.wait());
  EXPECT_OK(second.wait());
  EXPECT_TRUE(text_of(target).ends_with("athe tail"));
}

}  // namespace
}  // namespace rdmio::test
