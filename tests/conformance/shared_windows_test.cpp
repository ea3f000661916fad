// Windows that own their pages, from `connection::share`.

#include <unistd.h>

#include <atomic>

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

class shared_windows : public memory_case {
 protected:
  offer share_pages(std::size_t size) {
    window made = run(server_.share(size)).value();
    run(server_.send(made.remote().encode())).value();
    return {std::move(made), remote_window::decode(run(client_.receive()).value().bytes()).value()};
  }

  bool maps() const { return !on_rdma() && fetches(); }
};
INSTANTIATE_TEST_SUITE_P(, shared_windows, testing::ValuesIn(subjects()), subject_name);

TEST_P(shared_windows, start_as_zeros_and_serve_every_operation) {
  open();
  const offer shared = share_pages(5000);
  const std::span<std::byte> bytes = shared.local.bytes();
  EXPECT_EQ(text_of(bytes), std::string(5000, '\0'));
  const std::uint64_t packets = client_.stats().packets_sent;

  const std::string text = pattern(3000);
  ASSERT_OK(run(client_.write(text, shared.remote.subwindow(1000, 4000).value(), 1000)));
  EXPECT_EQ(text_of(bytes).substr(2000), text);
  buffer back = blank(5000);
  ASSERT_OK(run(client_.read(back, shared.remote, reversing(5, 1000))));
  EXPECT_EQ(text_of(back).substr(0, 1000), text.substr(2000));

  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(&bytes[8]));
  word = 40;
  EXPECT_EQ(run(client_.fetch_add(shared.remote, 8, 2)).value(), 40);
  EXPECT_EQ(run(client_.compare_swap(shared.remote, 8, 41, 7)).value(), 42);
  EXPECT_EQ(run(client_.compare_swap(shared.remote, 8, 42, 7)).value(), 42);
  EXPECT_EQ(word, 7);
  EXPECT_EQ(client_.stats().packets_sent == packets, maps());
  EXPECT_EQ(client_.stats().atomics, 3);
  EXPECT_EQ(client_.stats().bytes_written, 3000);
}

TEST_P(shared_windows, refuse_what_any_window_does) {
  open();
  EXPECT_FAILS(run(server_.share(0)), errc::invalid_argument, "at least 1 byte");
  EXPECT_FAILS(run(server_.share(SIZE_MAX)), errc::too_large, "1 GiB");
  const offer shared = share_pages(100);
  const std::string text(60, 'x');
  EXPECT_FAILS(run(client_.write(text, shared.remote, 41)), errc::access_denied, "outside");
  const std::array<transfer, 2> ranges{{{0, 0, 10}, {55, 10, 10}}};
  EXPECT_FAILS(run(client_.write(text, shared.remote, ranges)), errc::invalid_argument, "range 1");
  EXPECT_FAILS(run(client_.read(text, shared.remote)), errc::invalid_argument, "read-only");
  EXPECT_FAILS(run(client_.fetch_add(shared.remote, 96, 1)), errc::access_denied, "outside");
  EXPECT_FAILS(run(client_.fetch_add(shared.remote, 4, 1)), errc::invalid_argument, "boundary");
  EXPECT_EQ(text_of(shared.local.bytes()), std::string(100, '\0'));
}

TEST_P(shared_windows, keep_their_bytes_in_place_however_they_end) {
  for (int way = 0; way < 3; ++way) {
    open();
    offer shared = share_pages(3 * 4096);
    const std::span<std::byte> bytes = shared.local.bytes();
    ASSERT_OK(run(client_.write("kept"sv, shared.remote, 4096)));
    if (way == 2) server_.abort();
    ASSERT_OK(loop_->run(shared.local.revoke().timeout(way == 0 ? patience : 0ms)));
    EXPECT_FALSE(run(client_.write("late"sv, shared.remote, 4096)));
    EXPECT_FALSE(run(client_.fetch_add(shared.remote, 0, 1)));
    EXPECT_EQ(shared.local.bytes().data(), bytes.data());
    EXPECT_EQ(text_of(bytes).substr(4094, 6), "\0\0kept"sv);
    EXPECT_EQ(bytes.front(), std::byte{});
  }
}

TEST_P(shared_windows, are_not_written_before_an_earlier_write_to_another_window) {
  open();
  buffer data = blank(256 * kib);
  const offer plain = share(data, rights::write);
  const offer flag = share_pages(8);
  const buffer source = filled(pattern(data.size()));
  auto first = start(client_.write(source, plain.remote));
  auto second = start(client_.write("!"sv, flag.remote));
  ASSERT_TRUE(eventually([&] { return flag.local.bytes().front() != std::byte{}; }));
  EXPECT_TRUE(text_of(data) == text_of(source));
  EXPECT_OK(first.wait());
  EXPECT_OK(second.wait());
}

TEST_P(shared_windows, work_past_the_number_and_the_size_that_a_peer_maps) {
  open();
  std::vector<offer> all;
  while (all.size() < scaled<std::size_t>(70, 3)) all.push_back(share_pages(8));
  all.push_back(share_pages(scaled(17 * mib, 64 * kib)));
  for (const offer& each : all) {
    ASSERT_OK(run(client_.write("8 bytes."sv, each.remote, each.remote.size() - 8)));
    ASSERT_TRUE(text_of(each.local.bytes()).ends_with("8 bytes."));
  }
}

TEST_P(shared_windows, from_shm_can_be_offered_here_too_and_outlast_their_first_peer) {
  open();
  const listener door =
      listen(*loop_, "shm://rdmio-test-shared-" + std::to_string(::getpid())).value();
  connection local = run(connect(*loop_, door.address())).value();
  const window first = run(local.share(64 * kib)).value();
  const offer second = share(first.bytes(), rights::write);
  local.abort();
  const std::string text = pattern(64 * kib);
  ASSERT_OK(run(client_.write(text, second.remote)));
  EXPECT_TRUE(text_of(first.bytes()) == text) << "a card has kept the old pages";
}

}  // namespace
}  // namespace rdmio::test
