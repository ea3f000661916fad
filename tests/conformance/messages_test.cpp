// Messages arrive whole, once and in order, however they are sent and received.

#include <array>

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(messages);

/// Around each power of two, and below it by what a header may take.
series boundaries(std::initializer_list<std::size_t> powers) {
  series sizes;
  for (const std::size_t power : powers) {
    for (const std::size_t less : {32, 24, 17, 16, 15, 9, 8, 7, 1, 0})
      sizes.push_back(power - less);
    sizes.push_back(power + 1);
  }
  return sizes;
}

series every_size(std::size_t first, std::size_t last) {
  series sizes;
  for (std::size_t size = first; size <= last; ++size) sizes.push_back(size);
  return sizes;
}

TEST_P(messages, of_boundary_sizes_arrive_one_at_a_time) {
  open();
  for (const std::size_t size : {0, 1, 7, 8, 9, 63, 64, 65}) {
    ASSERT_TRUE(transfers(server_, client_, {size}));
    ASSERT_TRUE(transfers(client_, server_, {size}));
  }
  for (const std::size_t size : boundaries({256, 2 * kib, 4 * kib, 64 * kib, 256 * kib})) {
    ASSERT_TRUE(transfers(client_, server_, {size}));
  }
}

TEST_P(messages, of_boundary_sizes_arrive_back_to_back) {
  open();
  EXPECT_TRUE(transfers(client_, server_, every_size(0, 600)));
  EXPECT_TRUE(transfers(server_, client_, boundaries({2 * kib, 4 * kib, 64 * kib, 256 * kib})));
}

TEST_P(messages, of_boundary_sizes_pass_the_smallest_buffers) {
  open(narrow(64 * kib));
  EXPECT_TRUE(transfers(client_, server_, every_size(2 * kib - 72, 2 * kib + 8)));
  EXPECT_TRUE(transfers(server_, client_, boundaries({4 * kib, 8 * kib, 16 * kib, 64 * kib})));
}

TEST_P(messages, around_the_default_window_arrive) {
  open();
  const std::size_t window = connection_options().receive_window;
  EXPECT_TRUE(transfers(client_, server_, {window - 1, window, window + 1, 0}));
}

TEST_P(messages, of_64_mib_arrive_and_one_byte_more_is_refused) {
  open();
  ASSERT_EQ(client_.max_message_size(), 64 * mib);
  const std::string bytes = pattern(64 * mib + 1);
  EXPECT_FAILS(run(client_.send(bytes)), errc::too_large, "max_message_size");
  const std::vector past_any_limit(16, std::as_bytes(std::span(bytes)));
  EXPECT_FAILS(run(client_.send(past_any_limit)), errc::too_large, "larger than 1 GiB");
  auto sending = start(client_.send(std::string_view(bytes).substr(0, 64 * mib)));
  EXPECT_TRUE(is_pattern(run(server_.receive()).value().text(), 64 * mib));
  EXPECT_OK(sending.wait());
}

TEST_P(messages, obey_the_smaller_limit_of_the_two_ends) {
  serve({.connection = {.max_message_size = 10'000}});
  for (const std::size_t asked : {100, 20'000}) {
    auto [client, server] = dial_and_accept({.connection = {.max_message_size = asked}});
    const std::size_t limit = std::min<std::size_t>(asked, 10'000);
    for (connection* end : {&client, &server}) {
      EXPECT_EQ(end->max_message_size(), limit);
      EXPECT_FAILS(run(end->send(pattern(limit + 1))), errc::too_large, std::to_string(limit));
      EXPECT_FAILS(run(end->send(pattern(limit), "x")), errc::too_large);
      EXPECT_FAILS(end->try_send(pattern(limit + 1)), errc::too_large);
    }
    EXPECT_TRUE(transfers(client, server, {limit}));
    EXPECT_TRUE(transfers(server, client, {limit}));
    // A send that was refused is not one that was lost.
    EXPECT_OK(run(client.close()));
  }
}

TEST_P(messages, keep_start_order_when_all_are_pending_at_once) {
  open({.receive_window = 16 * kib});
  const series sizes = mixed_sizes(300, 40 * kib);
  std::vector<pending<result<>>> sends;
  std::vector<pending<result<message>>> receives;
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    sends.push_back(start(client_.send(pattern(sizes[number], number))));
    receives.push_back(start(server_.receive()));
  }
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    ASSERT_TRUE(is_pattern(receives[number].wait().value().text(), sizes[number], number))
        << number;
    ASSERT_OK(sends[number].wait());
  }
}

TEST_P(messages, keep_their_order_across_all_ways_of_sending) {
  open();
  const auto [first, second, third] =
      run(when_all(client_.send("1"), client_.send("2", "2"), client_.send("3"s)));
  EXPECT_TRUE(first && second && third);
  EXPECT_OK(run(client_.writable()));
  EXPECT_OK(client_.try_send("4"));
  start(client_.send("5"));
  for (const char* expected : {"1", "22", "3", "4", "5"}) EXPECT_EQ(next_text(server_), expected);
}

TEST_P(messages, may_be_any_text_or_range_of_bytes) {
  open();
  const std::vector<unsigned char> vector{'v', 0, 'w'};
  const std::array array{std::byte{'a'}};
  start(client_.send("literal"));
  start(client_.send("nul\0inside"sv));
  start(client_.send(vector));
  start(client_.send(array));
  start(client_.send(std::span<const std::byte>()));
  const char unterminated[]{'t', 0, 'g'};
  start(client_.send(unterminated));
  for (const auto expected : {"literal"sv, "nul\0inside"sv, "v\0w"sv, "a"sv, ""sv, "t\0g"sv}) {
    EXPECT_EQ(next_text(server_), expected);
  }
}

TEST_P(messages, gather_parts_into_one) {
  open(narrow(16 * kib));
  for (const std::size_t size : {10, 3000, 50'000}) {
    const std::string body = pattern(size);
    auto sending = start(client_.send("head", "", body, "tail"s));
    EXPECT_TRUE(next_text(server_) == "head" + body + "tail") << size;
    EXPECT_OK(sending.wait());
  }
}

TEST_P(messages, gather_more_parts_than_a_card_or_a_socket_takes_at_once) {
  open();
  const std::string whole = pattern(200'000);
  std::vector<std::span<const std::byte>> parts;
  for (auto rest = std::as_bytes(std::span(whole)); !rest.empty();) {
    parts.push_back(rest.first(std::min(parts.size() % 100, rest.size())));
    rest = rest.subspan(parts.back().size());
  }
  start(client_.send(parts));
  start(client_.send(std::span(parts).first(0)));
  EXPECT_TRUE(next_text(server_) == whole);
  EXPECT_EQ(next_text(server_), "");
}

TEST_P(messages, moved_into_a_send_are_kept_while_it_waits) {
  open(narrow());
  start(server_.send("forwarded"));
  overfill(client_);
  {
    std::string text = pattern(3000);
    start(client_.send(std::move(text)));
    start(client_.send("short"s));
    start(client_.send(std::vector<char>(100, 'v'), "s"s));
    start(client_.send(run(client_.receive()).value()));
  }
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
  EXPECT_TRUE(is_pattern(next_text(server_), 3000));
  EXPECT_EQ(next_text(server_), "short");
  EXPECT_EQ(next_text(server_), std::string(100, 'v') + 's');
  EXPECT_EQ(next_text(server_), "forwarded");
}

TEST_P(messages, taken_by_try_send_are_copied_whatever_their_size) {
  open(narrow());
  for (const std::size_t size : {0, 100, 3000, 50'000}) {
    std::string bytes = pattern(size);
    ASSERT_OK(run(client_.writable()));
    ASSERT_OK(client_.try_send(bytes));
    bytes.assign(size, 'x');
    EXPECT_TRUE(is_pattern(next_text(server_), size)) << size;
  }
}

TEST_P(messages, fill_the_span_of_receive_into_and_nothing_past_their_end) {
  open({.receive_window = 64 * kib});
  for (const std::size_t size : {0, 1, 5000, 64 * 1024, 200'000}) {
    for (const bool receive_first : {true, false}) {
      std::string room(size + 9, '.');
      const auto into = room_in(room).subspan(1, receive_first ? size : size + 4);
      if (!receive_first) {
        start(client_.send(pattern(size)));
        idle();
      }
      auto receiving = start(server_.receive_into(into));
      if (receive_first) start(client_.send(pattern(size)));
      ASSERT_EQ(receiving.wait().value(), size);
      EXPECT_TRUE(room == '.' + pattern(size) + "........") << size;
    }
  }
}

TEST_P(messages, too_large_for_receive_into_stay_next_in_line) {
  open({.receive_window = 16 * kib});
  for (const std::size_t size : {1, 10'000, 100'000}) {
    std::string room(size - 1, '.');
    auto early = start(server_.receive_into(room));
    start(client_.send(pattern(size)));
    start(client_.send("behind"));
    EXPECT_FAILS(early.wait(), errc::too_large);
    EXPECT_FAILS(run(server_.receive_into(room_in(room))), errc::too_large, std::to_string(size));
    EXPECT_TRUE(is_pattern(next_text(server_), size));
    EXPECT_EQ(next_text(server_), "behind");
  }
}

TEST_P(messages, go_to_receives_of_both_kinds_first_come_first_served) {
  open();
  std::string tiny(1, '.');
  std::string room(3, '.');
  auto first = start(server_.receive());
  auto too_small = start(server_.receive_into(tiny));
  auto second = start(server_.receive_into(room_in(room)));
  auto third = start(server_.receive());
  for (const char* text : {"one", "two", "three"}) start(client_.send(text));
  EXPECT_EQ(third.wait().value().text(), "three");
  EXPECT_EQ(first.wait().value().text(), "one");
  EXPECT_FAILS(too_small.wait(), errc::too_large);
  EXPECT_OK(second.wait());
  EXPECT_EQ(room, "two");
}

TEST_P(messages, are_counted_at_both_ends) {
  open({.receive_window = 16 * kib});
  EXPECT_EQ(client_.stats().messages_sent + server_.stats().messages_received, 0U);
  ASSERT_TRUE(transfers(client_, server_, {0, 10, 5000, 100'000}));
  ASSERT_OK(run(client_.send("unread")));
  ASSERT_OK(run(client_.flush()));
  const connection_stats sender = client_.stats();
  const connection_stats receiver = server_.stats();
  EXPECT_EQ(sender.messages_sent, 5U);
  EXPECT_EQ(sender.bytes_sent, 105'016U);
  EXPECT_EQ(receiver.messages_received, 5U);
  EXPECT_EQ(receiver.bytes_received, 105'016U);
  EXPECT_EQ(sender.messages_received + receiver.messages_sent, 0U);
  EXPECT_GT(sender.packets_sent, 0U);
  EXPECT_LE(std::max(sender.inline_packets, sender.signalled_packets), sender.packets_sent);
  EXPECT_EQ(sender.completions > 0, environment_->kind() == transport_kind::rdma);

  client_.abort();
  EXPECT_EQ(client_.stats().messages_sent, 5U);
  EXPECT_GE(client_.stats().packets_sent, sender.packets_sent);
}

TEST_P(messages, of_one_turn_travel_together_unless_packing_is_off) {
  const auto packets_for_200 = [&](bool packing) {
    open({.packing = packing});
    const auto before = client_.stats().packets_sent;
    EXPECT_TRUE(transfers(client_, server_, series(200, 16)));
    return client_.stats().packets_sent - before;
  };
  EXPECT_LT(packets_for_200(true), 40U);
  EXPECT_GE(packets_for_200(false), 200U);
}

TEST_P(messages, may_be_sent_from_a_vector_of_tasks) {
  open();
  std::vector<task<result<>>> sends;
  for (const char* const text : {"one", "two"}) sends.push_back(as_task(client_.send(text)));
  for (const result<>& sent : run(when_all(std::move(sends)))) EXPECT_OK(sent);
  EXPECT_EQ(next_text(server_), "one");
  EXPECT_EQ(next_text(server_), "two");
}

}  // namespace
}  // namespace rdmio::test
