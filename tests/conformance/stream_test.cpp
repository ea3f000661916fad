// A connection as a stream of bytes.

#include <random>

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

class streams : public conformance_case {
 protected:
  void open(const connection_options& options = {}) {
    conformance_case::open(options);
    writer_ = stream(std::move(client_));
    reader_ = stream(std::move(server_));
  }

  /// What was read, or the error in angle brackets.
  std::string read_some(stream& from, std::size_t most) {
    std::string room(most, '.');
    const auto size = run(from.read_some(room));
    return size ? room.substr(0, *size) : '<' + size.error().message() + '>';
  }

  result<std::string> read_exactly(stream& from, std::size_t size) {
    std::string room(size, '.');
    const auto filled = run(from.read_exactly(room));
    if (!filled) return std::unexpected(filled.error());
    return room;
  }

  void deliver(std::string bytes) {
    run(writer_.write(std::move(bytes))).value();
    run(writer_.flush()).value();
  }

  stream writer_;
  stream reader_;
};

INSTANTIATE_TEST_SUITE_P(, streams, testing::ValuesIn(subjects()), subject_name);

TEST_P(streams, reads_take_part_of_a_write_or_several) {
  open();
  EXPECT_EQ(read_some(reader_, 0), "");
  for (const char* text : {"hello", "", " wor", "ld"}) deliver(text);
  EXPECT_EQ(read_some(reader_, 2), "he");
  EXPECT_EQ(read_exactly(reader_, 0).value(), "");
  EXPECT_EQ(read_exactly(reader_, 5).value(), "llo w");
  EXPECT_EQ(read_some(reader_, 100), "orld");
}

TEST_P(streams, an_empty_write_wakes_no_reader) {
  open();
  std::string room(10, '.');
  auto reading = start(reader_.read_some(room_in(room)));
  deliver("");
  EXPECT_FALSE(reading.done());
  deliver("x");
  EXPECT_EQ(reading.wait().value(), 1U);
}

TEST_P(streams, pending_reads_are_served_in_order) {
  open();
  std::string first(4, '.');
  std::string second(4, '.');
  auto filling = start(reader_.read_exactly(room_in(first)));
  auto reading = start(reader_.read_some(room_in(second)));
  deliver("abc");
  EXPECT_FALSE(filling.done() || reading.done());
  deliver("def");
  EXPECT_EQ(filling.wait().value(), 4U);
  EXPECT_EQ(reading.wait().value(), 2U);
  EXPECT_EQ(first + second, "abcdef..");
}

TEST_P(streams, bytes_survive_any_cut_of_writes_and_reads) {
  open(narrow(16 * kib));
  const series sizes = mixed_sizes(scaled(3000, 200), 40 * kib);
  std::string written;
  for (const std::size_t size : sizes) {
    const std::string bytes = pattern(size, written.size());
    written += bytes;
    start(writer_.write(std::string(bytes)));
  }
  auto shutting = start(writer_.shutdown());

  std::minstd_rand random;
  std::string read;
  while (read.size() < written.size()) {
    const std::size_t most = 1 + random() % (random() % 4 == 0 ? 30'000 : 100);
    read += random() % 2 == 0
                ? read_some(reader_, most)
                : read_exactly(reader_, std::min(most, written.size() - read.size())).value();
  }
  EXPECT_TRUE(read == written);
  EXPECT_FAILS(read_exactly(reader_, 1), errc::end_of_stream);
  EXPECT_OK(shutting.wait());
}

TEST_P(streams, writes_gather_and_may_pass_every_limit_of_a_message) {
  open({.max_message_size = 100, .receive_window = 16 * kib});
  const std::string body = pattern(100 * kib);
  const std::span<const std::byte> parts[] = {
      std::as_bytes(std::span(body).first(101)), {}, std::as_bytes(std::span(body).subspan(101))};
  auto first = start(writer_.write("head", body, "tail"s));
  auto second = start(writer_.write(parts));
  auto third = start(writer_.write(std::string_view(body).substr(0, 101)));
  const std::string expected = "head" + body + "tail" + body + body.substr(0, 101);
  EXPECT_TRUE(read_exactly(reader_, expected.size()).value() == expected);
  EXPECT_TRUE(first.wait() && second.wait() && third.wait());
}

TEST_P(streams, a_reader_that_stops_holds_the_writer_back) {
  open({.receive_window = 16 * kib});
  auto writing = start(writer_.write(pattern(mib)));
  std::string read = read_exactly(reader_, 1).value();
  idle();
  EXPECT_FALSE(writing.done());
  EXPECT_LE(reader_.underlying().stats().bytes_received, 2 * 16 * kib);
  read += read_exactly(reader_, mib - 1).value();
  EXPECT_TRUE(is_pattern(read, mib));
  EXPECT_OK(writing.wait());
}

TEST_P(streams, small_writes_are_packed) {
  open();
  const auto before = writer_.underlying().stats().packets_sent;
  for (int count = 0; count < 1000; ++count) start(writer_.write("x"));
  EXPECT_EQ(read_exactly(reader_, 1000).value(), std::string(1000, 'x'));
  EXPECT_LT(writer_.underlying().stats().packets_sent - before, 100U);
}

TEST_P(streams, half_close_leaves_the_other_direction_open) {
  open();
  start(writer_.write("request"));
  EXPECT_OK(run(writer_.shutdown()));
  EXPECT_FAILS(run(writer_.write("late")), errc::closed);
  EXPECT_FAILS(read_exactly(reader_, 8), errc::end_of_stream);
  EXPECT_EQ(read_some(reader_, 8), "request");
  EXPECT_OK(run(reader_.write("reply")));
  EXPECT_EQ(read_exactly(writer_, 5).value(), "reply");
}

TEST_P(streams, close_delivers_every_byte_first) {
  open(narrow());
  start(writer_.write(pattern(100 * kib)));
  auto closing = start(writer_.close());
  EXPECT_TRUE(is_pattern(read_exactly(reader_, 100 * kib).value(), 100 * kib));
  std::string room(1, '.');
  EXPECT_FAILS(run(reader_.read_some(room_in(room))), errc::end_of_stream);
  EXPECT_OK(closing.wait());
}

TEST_P(streams, a_lost_peer_is_never_a_clean_end) {
  open();
  deliver("partial");
  writer_.abort();
  EXPECT_FAILS(read_exactly(reader_, 100), errc::peer_lost);
  EXPECT_EQ(read_some(reader_, 100), "partial");
  std::string room(1, '.');
  EXPECT_FAILS(run(reader_.read_some(room_in(room))), errc::peer_lost);
}

TEST_P(streams, a_cancelled_read_exactly_gives_its_bytes_back) {
  open(narrow());
  std::string room(50'000, '.');
  auto filling = start(reader_.read_exactly(room_in(room)));
  deliver(pattern(20'000));
  filling.cancel();
  EXPECT_FAILS(filling.wait(), errc::cancelled);
  room.assign(room.size(), '#');
  start(writer_.write("more"));
  EXPECT_TRUE(read_exactly(reader_, 20'004).value() == pattern(20'000) + "more");

  // The window must not have grown by the bytes that were read twice.
  auto writing = start(writer_.write(pattern(12 * kib)));
  idle();
  EXPECT_FALSE(writing.done());
}

TEST_P(streams, cancelling_a_write_aborts_only_if_some_of_it_has_left) {
  open(narrow());
  auto begun = start(writer_.write(pattern(100 * kib)));
  EXPECT_FAILS(run(writer_.write("queued").timeout(1ms)), errc::timed_out);
  EXPECT_TRUE(writer_.underlying().is_open());
  ASSERT_OK(read_exactly(reader_, 1));
  begun.cancel();
  EXPECT_FAILS(begun.wait(), errc::cancelled);
  EXPECT_FALSE(writer_.underlying().is_open());
  EXPECT_FAILS(read_exactly(reader_, 100 * kib - 1), errc::peer_lost);
}

}  // namespace
}  // namespace rdmio::test
