// Counters and the log.

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

class observing : public memory_case {
 protected:
  observing() {
    loop_ = environment_->make_loop({.log = [this](const log_record& record) {
      (record.level == log_level::info ? infos_ : warnings_).emplace_back(record.text);
    }});
  }

  std::vector<std::string> infos_;
  std::vector<std::string> warnings_;
};

INSTANTIATE_TEST_SUITE_P(, observing, testing::ValuesIn(subjects()), subject_name);

TEST_P(observing, a_loop_sums_its_connections_also_after_they_have_gone) {
  open({.max_message_size = kib});
  ASSERT_TRUE(transfers(client_, server_, {10, 20}));
  EXPECT_FAILS(run(client_.send(pattern(2 * kib))), errc::too_large);
  EXPECT_EQ(client_.stats().errors, 1);
  EXPECT_EQ(client_.stats().work_requests > 0, on_rdma());
  EXPECT_EQ(loop_->stats().open_connections, 2);

  client_ = {};
  EXPECT_FAILS(run(server_.closed()), errc::peer_lost);
  server_ = {};
  const buffer held = blank(1000);
  idle();
  const loop_stats counted = loop_->stats();
  EXPECT_EQ(counted.traffic.bytes_sent, 30);
  EXPECT_EQ(counted.traffic.messages_received, 2);
  EXPECT_EQ(counted.traffic.errors, 2);
  EXPECT_EQ(counted.open_connections, 0);
  EXPECT_EQ(counted.connections_opened, 2);
  EXPECT_EQ(counted.connections_failed, 1);
  EXPECT_EQ(counted.handshakes_failed, 0);
  EXPECT_EQ(counted.buffer_bytes_in_use, kib);
  EXPECT_TRUE(eventually([&] { return loop_->stats().pool_blocks_in_use == 0; }));
  ASSERT_EQ(warnings_.size(), 1);
  EXPECT_TRUE(warnings_[0].starts_with("connection with ")) << warnings_[0];
}

TEST_P(observing, the_log_tells_of_each_opening_and_end_and_nothing_between) {
  open();
  ASSERT_TRUE(works(client_, server_));
  ASSERT_OK(run(client_.close()));
  ASSERT_OK(run(server_.closed()));
  ASSERT_EQ(infos_.size(), 4);
  EXPECT_TRUE(infos_[0].contains(": opened")) << infos_[0];
  EXPECT_EQ(infos_[2], "connection with " + client_.peer_address() + ": closed");
  EXPECT_TRUE(warnings_.empty());
}

TEST_P(observing, a_rejection_is_counted_at_both_ends_and_its_text_is_escaped) {
  serve({.filter = [](const connect_request&) { return verdict::reject("no\n\x1b[2J"); }});
  EXPECT_FAILS(dial(), errc::rejected);
  EXPECT_EQ(loop_->stats().connects_failed, 1);
  EXPECT_EQ(loop_->stats().handshakes_failed, 1);
  ASSERT_EQ(warnings_.size(), 2);
  for (const std::string& line : warnings_) EXPECT_TRUE(line.contains("no\\x0a\\x1b[2J")) << line;
}

}  // namespace
}  // namespace rdmio::test
