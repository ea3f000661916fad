// Operations that are destroyed with a result in hand.

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

class giving_back : public memory_case {
 protected:
  /// Starts `work` in a task that never takes its result. Destroying the group destroys both.
  template <operation Operation>
  std::unique_ptr<task_group> hold(Operation work) {
    auto holder = std::make_unique<task_group>(*loop_);
    holder->spawn(when_all(std::move(work), loop_->sleep(1h)));
    loop_->poll();
    return holder;
  }

  void deliver(const std::vector<std::string>& messages) {
    for (const std::string& each : messages) start(client_.send(each));
    run(client_.flush()).value();
  }
};

INSTANTIATE_TEST_SUITE_P(, giving_back, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

TEST_P(giving_back, messages_keep_their_order_whichever_receive_goes_first) {
  open();
  for (const bool arrive_first : {true, false}) {
    std::array order{0, 1, 2};
    do {
      const std::vector<std::string> sent{pattern(40), "", pattern(5000), "last"};
      std::string room(5000, '.');
      if (arrive_first) deliver(sent);
      std::array holders{hold(as_task(server_.receive())),
                         hold(server_.receive_into(room_in(room))), hold(server_.receive())};
      if (!arrive_first) deliver(sent);
      for (const int next : order) holders[next].reset();
      for (const std::string& each : sent) ASSERT_EQ(next_text(server_), each);
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST_P(giving_back, a_message_goes_to_the_receive_that_waits_behind) {
  open();
  auto holder = hold(server_.receive());
  auto behind = start(server_.receive());
  deliver({"only"});
  EXPECT_FALSE(behind.done());
  holder.reset();
  EXPECT_EQ(behind.wait().value().text(), "only");
}

TEST_P(giving_back, a_later_receive_that_has_not_resumed_moves_up) {
  open();
  deliver({"first", "second"});
  auto holder = hold(server_.receive());
  auto behind = start(server_.receive());
  holder.reset();
  EXPECT_EQ(behind.wait().value().text(), "first");
  EXPECT_EQ(next_text(server_), "second");
}

TEST_P(giving_back, large_messages_come_back_from_any_kind_of_memory) {
  open(narrow());
  constexpr std::size_t size = 160 * kib;
  buffer pooled = blank(size);
  std::string ordinary(size, '.');
  auto holder = hold(when_all(server_.receive_into(pooled), server_.receive(),
                              server_.receive_into(room_in(ordinary))));
  for (std::size_t seed = 0; seed < 3; ++seed)
    start(client_.send(holding(client_.allocate(size), pattern(size, seed))));
  ASSERT_OK(run(client_.flush()));
  holder.reset();
  std::ranges::fill(pooled.bytes(), std::byte{});
  ordinary.assign(size, '.');
  EXPECT_OK(run(receive_series(server_, {size, size, size})));
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(giving_back, a_message_comes_before_the_end_that_followed_it) {
  open();
  auto holder = hold(when_all(server_.receive(), server_.receive()));
  start(client_.send("last"));
  ASSERT_OK(run(client_.close()));
  holder.reset();
  EXPECT_EQ(next_text(server_), "last");
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
}

TEST_P(giving_back, a_streams_bytes_keep_their_order) {
  open();
  stream bytes(std::move(server_));
  for (const bool first_goes_first : {true, false}) {
    std::string rooms[] = {"...", "....", "......"};
    auto first = hold(bytes.read_exactly(room_in(rooms[0])));
    auto second = hold(bytes.read_some(room_in(rooms[1])));
    auto unfinished = hold(bytes.read_exactly(room_in(rooms[2])));
    deliver({"ab", "cdefghi"});
    (first_goes_first ? first : second).reset();
    for (auto* gone : {&unfinished, &second, &first}) gone->reset();
    std::string all(9, '.');
    ASSERT_OK(run(bytes.read_exactly(room_in(all))));
    EXPECT_EQ(all, "abcdefghi");
  }
}

TEST_P(giving_back, accepted_clients_keep_their_order) {
  serve();
  std::array holders{hold(listener_.accept()), hold(listener_.accept())};
  std::vector<connection> clients;
  for (const char* name : {"0", "1", "2"}) clients.push_back(dial({.greeting = name}).value());
  for (auto& each : holders) each.reset();
  for (std::size_t number = 0; number < clients.size(); ++number) {
    connection accepted = run(listener_.accept()).value();
    EXPECT_EQ(accepted.greeting(), std::to_string(number));
    EXPECT_TRUE(works(clients[number], accepted));
  }
}

task<std::string> one_message(connection& from) {
  co_return std::string((co_await from.receive()).value().text());
}

TEST_P(giving_back, a_task_that_has_received_is_not_made_to_wait_with_its_message) {
  open();
  constexpr int count = 1000;
  std::vector<std::string> sent;
  sent.reserve(count);
  for (int number = 0; number < count; ++number) sent.push_back(std::to_string(number));
  deliver(sent);
  // The reader is destroyed whenever it has used up its share of a turn.
  std::vector<std::string> got;
  for (int turn = 0; turn < 2 * count && got.size() < count; ++turn) {
    task_group reader(*loop_);
    reader.spawn([&]() -> task<> {
      for (int wasted = 0; wasted < turn % 3; ++wasted) (co_await server_.writable()).value();
      while (got.size() < count) got.push_back(co_await one_message(server_));
    });
    loop_->poll();
  }
  EXPECT_TRUE(got == sent);
}

}  // namespace
}  // namespace rdmio::test
