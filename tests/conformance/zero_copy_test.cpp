// Large messages from buffers and pinned memory.

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

class zero_copy : public memory_case {
 protected:
  static constexpr std::size_t large = 160 * kib + 5;

  /// One that the server can fetch.
  buffer lendable(std::size_t size, std::size_t seed = 0) {
    return holding(client_.allocate(size), pattern(size, seed));
  }

  void expect_fetched(std::uint64_t count) {
    // That has ways and counters of its own.
    if (buffers_are_on_gpu) return;
    EXPECT_EQ(client_.stats().zero_copy_sends, fetches() ? count : 0);
    EXPECT_EQ(server_.stats().zero_copy_receives, fetches() ? count : 0);
    EXPECT_EQ(client_.stats().copy_fallbacks + server_.stats().copy_fallbacks, 0);
  }
};

INSTANTIATE_TEST_SUITE_P(, zero_copy, testing::ValuesIn(subjects()), subject_name);

TEST_P(zero_copy, a_large_message_is_fetched_into_every_kind_of_receive) {
  open();
  const buffer source = lendable(large);
  const std::uint64_t packets = client_.stats().packets_sent;
  buffer pooled = blank(large + 1);
  std::string own(large, '.');
  const memory pinned = loop_->pin(own).value();
  std::string ordinary(large, '.');
  pending<result<std::size_t>> receives[] = {start(server_.receive_into(pooled)),
                                             start(server_.receive_into(pinned)),
                                             start(server_.receive_into(room_in(ordinary)))};
  for (int i = 0; i < 5; ++i) start(client_.send(source));
  for (auto& each : receives) EXPECT_EQ(each.wait().value(), large);
  EXPECT_TRUE(text_of(pooled) == pattern(large) + '.');
  EXPECT_TRUE(is_pattern(own, large) && is_pattern(ordinary, large));
  EXPECT_TRUE(is_pattern(next_text(server_), large));

  ASSERT_OK(run(client_.flush()));
  stream bytes(std::move(server_));
  EXPECT_EQ(run(bytes.read_exactly(room_in(ordinary))).value(), large);
  server_ = std::move(bytes.underlying());
  EXPECT_TRUE(works(client_, server_));
  expect_fetched(5);
  if (fetches()) {
    EXPECT_LT(client_.stats().packets_sent - packets, 30) << "the bytes have travelled in packets";
  }
}

TEST_P(zero_copy, a_send_completes_without_a_receive_and_then_its_buffer_is_free) {
  open();
  buffer source = lendable(large);
  ASSERT_OK(run(client_.send(source)));
  spoil(source, '\0');
  ASSERT_OK(run(client_.flush()));
  std::string room(large - 1, '.');
  EXPECT_FAILS(run(server_.receive_into(room_in(room))), errc::too_large);
  EXPECT_TRUE(is_pattern(next_text(server_), large));
  expect_fetched(1);
}

TEST_P(zero_copy, order_with_small_and_copied_messages_is_kept) {
  for (const std::size_t window : {4 * mib, 32 * kib}) {
    open({.receive_window = window, .zero_copy_threshold = 4 * kib});
    const series sizes = mixed_sizes(scaled(2000, 160), 100 * kib);
    std::uint64_t lent = 0;
    for (std::size_t number = 0; number < sizes.size(); ++number) {
      if (number % 3 == 0) {
        start(client_.send(pattern(sizes[number], number)));
      } else {
        start(client_.send(lendable(sizes[number], number)));
        lent += sizes[number] >= 4 * kib ? 1 : 0;
      }
    }
    // Several at a time, of mixed kinds, so that fetches overlap.
    std::array<buffer, 4> rooms;
    for (buffer& room : rooms) room = blank(100 * kib);
    for (std::size_t number = 0; number < sizes.size(); number += 5) {
      auto plain = start(server_.receive());
      std::vector<pending<result<std::size_t>>> into;
      into.reserve(rooms.size());
      for (buffer& room : rooms) into.push_back(start(server_.receive_into(room)));
      ASSERT_TRUE(is_pattern(plain.wait().value().text(), sizes[number], number)) << number;
      for (std::size_t i = 1; i < 5; ++i) {
        const auto got = text_of(rooms[i - 1].view(0, into[i - 1].wait().value()));
        ASSERT_TRUE(is_pattern(got, sizes[number + i], number + i)) << number + i;
      }
    }
    ASSERT_OK(run(client_.close()));
    expect_fetched(lent);
  }
}

TEST_P(zero_copy, parts_are_gathered_around_the_fetched_ones) {
  open();
  const buffer one = lendable(large, 1);
  const shared_buffer other(lendable(large + 2, 2));
  start(client_.send("head", one, one.view(0, 3), other, std::string("tail")));
  EXPECT_TRUE(next_text(server_) == "head" + pattern(large, 1) + pattern(large, 1).substr(0, 3) +
                                        pattern(large + 2, 2) + "tail");
  ASSERT_OK(run(client_.flush()));
  idle();
  expect_fetched(1);

  start(client_.send(pattern(2000), one));
  EXPECT_TRUE(next_text(server_) == pattern(2000) + pattern(large, 1));
  if (buffers_are_on_gpu) return;
  EXPECT_EQ(client_.stats().copy_fallbacks, fetches() ? 1 : 0);
}

TEST_P(zero_copy, a_list_of_views_is_gathered_as_its_parts_would_be) {
  open();
  const buffer first = lendable(large, 1);
  const buffer second = lendable(large, 2);
  const std::string between = "between";
  const std::vector<memory_view> parts{first, between, second};
  ASSERT_OK(run(client_.send(parts)));
  EXPECT_TRUE(next_text(server_) == pattern(large, 1) + between + pattern(large, 2));
  expect_fetched(1);
}

TEST_P(zero_copy, a_send_keeps_a_share_of_a_shared_buffer) {
  open(narrow());
  {
    const shared_buffer shared(lendable(large, 1));
    start(client_.send(shared));
  }
  const buffer next = lendable(large, 2);
  EXPECT_TRUE(is_pattern(next_text(server_), large, 1));
}

TEST_P(zero_copy, any_buffer_pin_or_message_can_be_sent_and_a_card_fetches_them_all) {
  open();
  const std::string own = pattern(large, 1);
  start(client_.send(filled(pattern(large))));
  start(client_.send(loop_->pin(own).value()));
  for (std::size_t seed = 0; seed < 2; ++seed) {
    ASSERT_OK(run(server_.send(run(server_.receive()).value())));
    EXPECT_TRUE(is_pattern(next_text(client_), large, seed));
  }
  if (buffers_are_on_gpu) return;
  EXPECT_EQ(server_.stats().zero_copy_receives, uses_card() ? 2 : 0);
  EXPECT_EQ(client_.stats().zero_copy_receives, uses_card() ? 2 : 0);
}

TEST_P(zero_copy, a_cancelled_send_is_dropped_unless_it_has_been_offered) {
  open({.receive_window = 2 * large, .grace_period = 30s});
  const buffer source = lendable(large);
  const buffer past_the_window = lendable(3 * large);
  auto announced = start(client_.send(past_the_window));
  idle();
  announced.cancel();
  EXPECT_FAILS(announced.wait(), errc::cancelled);

  const auto send = [&] { return start(client_.send(source)); };
  std::array sends{send(), send(), send(), send(), send()};
  for (auto& each : sends) each.cancel();
  int delivered = 0;
  for (auto& each : sends) delivered += each.wait().has_value() ? 1 : 0;
  EXPECT_LE(delivered, 3) << "two fill the window, and an offer may start on a full one";
  start(client_.send("last"));
  for (int i = 0; i < delivered; ++i) EXPECT_TRUE(is_pattern(next_text(server_), large));
  EXPECT_EQ(next_text(server_), "last");
}

TEST_P(zero_copy, a_cancelled_receive_loses_no_message_whenever_that_happens) {
  open({.grace_period = 30s});
  const std::size_t size = scaled(3 * mib, large);
  buffer room = blank(size);
  for (std::size_t turns = 0; turns < 8; ++turns) {
    auto receiving = start(server_.receive_into(room));
    start(client_.send(lendable(size, turns)));
    for (std::size_t turn = 0; turn < turns; ++turn) idle(turns * 20us);
    receiving.cancel();
    if (receiving.wait()) {
      EXPECT_TRUE(is_pattern(text_of(room), size, turns));
      continue;
    }
    spoil(room, 'x');
    EXPECT_TRUE(is_pattern(next_text(server_), size, turns));
    EXPECT_EQ(text_of(room).find_first_not_of('x'), std::string_view::npos);
  }
}

TEST_P(zero_copy, both_ends_close_with_offers_on_their_way) {
  open();
  const buffer forth = lendable(large);
  const buffer back = holding(server_.allocate(large), pattern(large));
  buffer room = blank(large);
  auto receiving = start(server_.receive_into(room));
  for (int i = 0; i < 40; ++i) {
    start(client_.send(forth));
    start(server_.send(back));
  }
  auto closing = start(client_.close());
  EXPECT_OK(receiving.wait());
  EXPECT_OK(run(server_.close()));
  EXPECT_OK(closing.wait());
}

TEST_P(zero_copy, a_buffer_that_is_reused_after_an_abort_is_never_delivered) {
  environment_->expect_trespass();
  open();
  buffer source = lendable(large);
  auto sending = start(client_.send(source));
  client_.abort();
  spoil(source, '\0');
  static_cast<void>(sending.wait());
  const auto got = run(server_.receive());
  EXPECT_TRUE(!got || is_pattern(got->text(), large));
}

}  // namespace
}  // namespace rdmio::test
