// What is marked as independent passes what is large, and nothing else does.

#include "conformance/window_fixture.hpp"

namespace rdmio::test {
namespace {

using passing = window_case;
INSTANTIATE_TEST_SUITE_P(, passing, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

TEST_P(passing, a_message_passes_a_large_one_that_is_copied_or_fetched) {
  const std::string large = pattern(bulk_size());
  const buffer lent = holding(server_.allocate(large.size()), large);
  for (const memory_view bytes : {memory_view(large), memory_view(lent)}) {
    start(server_.send(bytes));
    start(server_.send("in order"));
    start(server_.send("independent").independent());
    EXPECT_TRUE(arrivals() == (std::vector<std::string>{"independent", large, "in order"}));
  }
}

TEST_P(passing, a_message_leaves_a_receive_that_is_being_filled_alone) {
  const std::string large = pattern(bulk_size());
  std::string into(large.size(), '\0');
  pending filling(*other_, client_.receive_into(into));
  start(server_.send(large));
  ASSERT_TRUE(with_other_loop([&] { return into.starts_with(large.substr(0, 8)); }));
  start(server_.send("independent").independent());
  ASSERT_TRUE(with_other_loop([&] { return filling.done(); }));
  EXPECT_TRUE(into == large);
  EXPECT_EQ(arrivals(), std::vector<std::string>{"independent"});
}

TEST_P(passing, a_message_and_one_sided_operations_pass_a_long_write) {
  auto writing = start(long_write({}));
  auto ordered = start(server_.send("in order"));
  start(server_.send("independent").independent());
  std::string copy(8, '.');
  auto reading = start(server_.read(copy, there_).independent());
  auto adding = start(server_.fetch_add(there_, 0, 0).independent());
  EXPECT_EQ(finish(*other_, client_.receive()).value().text(), "independent");
  ASSERT_TRUE(with_other_loop([&] { return reading.done() && adding.done(); }));
  EXPECT_FALSE(writing.done() || ordered.done());
  EXPECT_OK(reading.wait());
  EXPECT_OK(adding.wait());
  EXPECT_EQ(arrivals(), std::vector<std::string>{"in order"});
}

TEST_P(passing, an_atomic_passes_a_long_read) {
  auto reading = start(server_.read(source_, there_, ranges_));
  EXPECT_OK(finish(*loop_, server_.fetch_add(there_, 0, 0).independent()));
  EXPECT_FALSE(reading.done());
  ASSERT_TRUE(with_other_loop([&] { return reading.done(); }));
}

TEST_P(passing, an_independent_write_holds_nothing_back) {
  auto writing = start(server_.write(source_, there_, ranges_).independent());
  EXPECT_TRUE(arrivals().empty());
  EXPECT_OK(finish(*loop_, server_.fetch_add(there_, 0, 0)));
  EXPECT_FALSE(writing.done());
  ASSERT_TRUE(with_other_loop([&] { return writing.done(); }));
  EXPECT_OK(writing.wait());
}

TEST_P(passing, the_message_of_a_write_then_send_does_not_wait_for_the_writes_answer) {
  open_with({}, {});
  // A burst has the peer give credit for more than one packet.
  for (int count = 0; count < 16; ++count) start(server_.send(pattern(2000)));
  ASSERT_EQ(arrivals().size(), 16U);
  idle();
  const std::string small(8, 'x');
  auto writing = start(server_.write_then_send(small, there_, 0, "written"));
  // Each loop runs alone, so no answer can have come.
  idle();
  EXPECT_EQ(other_->run(client_.receive().timeout(patience)).value().text(), "written");
  EXPECT_TRUE(target_.starts_with(small));
  ASSERT_TRUE(with_other_loop([&] { return writing.done(); }));
}

TEST_P(passing, a_stream_of_writes_does_not_shut_out_try_send_or_shutdown) {
  bool writing = true;
  task_group requests(*loop_);
  for (int writer = 0; writer < 2; ++writer) {
    requests.spawn([&]() -> task<> {
      for (int left = 200; left > 0 && writing; --left)
        EXPECT_OK(co_await server_.write(source_.view(0, 4 * kib), there_));
      EXPECT_FALSE(writing);
    });
  }
  requests.spawn([&]() -> task<> {
    for (const char* const text : {"one", "two"}) {
      while (!server_.try_send(text)) EXPECT_OK(co_await server_.writable());
    }
    EXPECT_OK(co_await server_.shutdown());
    writing = false;
  });
  ASSERT_TRUE(with_other_loop([&] { return requests.size() == 0; }));
  EXPECT_EQ(finish(*other_, client_.receive()).value().text(), "one");
  EXPECT_EQ(finish(*other_, client_.receive()).value().text(), "two");
}

TEST_P(passing, try_send_waits_for_a_write_that_could_take_its_message_along) {
  const auto announce = [&]() -> task<result<>> {
    std::stop_source stop;
    long_write(stop).then([](const result<>& /*outcome*/) {});
    EXPECT_FAILS(server_.try_send("too early"), errc::would_block);
    EXPECT_OK(co_await server_.writable());
    EXPECT_FALSE(target_.starts_with(std::string(8, '\0')));
    co_return server_.try_send("written");
  };
  EXPECT_OK(finish(*loop_, announce()));
  EXPECT_EQ(arrivals(), std::vector<std::string>{"written"});
}

}  // namespace
}  // namespace rdmio::test
