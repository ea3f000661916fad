// Cancelling a message that is being fetched from an arena, while the other end's loop stands
// still.

#include "transport/fixture.hpp"

namespace rdmio::test {
namespace {

class shm_fetching : public testing::Test {
 protected:
  /// It takes several turns to fetch.
  static constexpr std::size_t size = std::size_t{3} << 20;

  shm_fetching() {
    listener door = listen(receiving_, unique_shm_url()).value();
    pending dialling(sending_, connect(sending_, door.address()));
    run_both([&] { return dialling.done(); });
    sender_ = dialling.wait().value();
    receiver_ = receiving_.run(door.accept()).value();
    source_ = sender_.allocate(size).value();
  }

  void run_both(const std::function<bool()>& reached) {
    for (const time_point limit = sending_.now() + patience; !reached(); sending_.poll()) {
      if (sending_.now() > limit) throw std::runtime_error("it hangs");
      receiving_.poll();
    }
  }

  void fill(std::string_view text) {
    std::ranges::copy(std::as_bytes(std::span(text)), source_.data());
  }

  std::string next_text() {
    pending got(receiving_, receiver_.receive());
    run_both([&] { return got.done(); });
    return std::string(got.wait().value().text());
  }

  loop sending_;
  loop receiving_;
  connection sender_;
  connection receiver_;
  buffer source_;
};

TEST_F(shm_fetching, a_send_that_is_cancelled_or_destroyed_lets_go_at_once_and_arrives_whole) {
  // More than can be open at once, so that each one's recall word is used again.
  for (std::size_t round = 0; round < 20; ++round) {
    const std::string content = "head" + pattern(size, round);
    fill(std::string_view(content).substr(4));
    pending got(receiving_, receiver_.receive());
    std::optional<task_group> holder(std::in_place, sending_);
    holder->spawn(sender_.send("head", source_));
    for (std::size_t turn = 0; turn < round % 5; ++turn) receiving_.poll();
    if (round % 2 == 0) {
      holder->request_stop();
      sending_.run(holder->join());
    }
    holder.reset();
    fill(std::string(size, 'x'));
    run_both([&] { return got.done(); });
    ASSERT_TRUE(got.wait().value().text() == content) << round;
    // So that the next is offered at once.
    pending flushing(sending_, sender_.flush());
    run_both([&] { return flushing.done(); });
  }
  pending closing(sending_, sender_.close());
  run_both([&] { return closing.done(); });
  EXPECT_OK(closing.wait());
}

TEST_F(shm_fetching, a_receive_that_is_destroyed_lets_go_at_once_and_loses_nothing) {
  for (std::size_t turns = 1; turns < 5; ++turns) {
    fill(pattern(size, turns));
    buffer room = receiving_.allocate(size).value();
    std::optional<task_group> holder(std::in_place, receiving_);
    holder->spawn(when_all(receiver_.receive_into(room), receiving_.sleep(patience)));
    pending sent(sending_, sender_.send(source_));
    for (std::size_t turn = 0; turn < turns; ++turn) receiving_.poll();
    holder.reset();
    std::ranges::fill(room.bytes(), std::byte{});
    ASSERT_TRUE(next_text() == pattern(size, turns)) << turns;
    EXPECT_EQ(std::ranges::count(room.bytes(), std::byte{}), size);
    run_both([&] { return sent.done(); });
    EXPECT_OK(sent.wait());
  }
}

}  // namespace
}  // namespace rdmio::test
