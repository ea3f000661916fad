// What a new buffer holds, and how long operations and windows keep the memory that they are
// handed.

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

class keeping : public memory_case {
 protected:
  static bool is_zeros(memory_view bytes) {
    return text_of(bytes).find_first_not_of('\0') == std::string_view::npos;
  }

  std::uint64_t bytes_in_use() { return loop_->stats().buffer_bytes_in_use; }
};

INSTANTIATE_TEST_SUITE_P(, keeping, testing::ValuesIn(subjects_but({"verbs_"})), subject_name);

TEST_P(keeping, a_new_buffer_is_zeros_whatever_its_block_has_held) {
  open();
  const std::function<result<buffer>(std::size_t)> sources[] = {
      [&](std::size_t size) { return loop_->allocate(size); },
      [&](std::size_t size) { return run(loop_->acquire(size)); },
      [&](std::size_t size) { return client_.allocate(size); },
  };
  for (const auto& take : sources) {
    // The sizes of each row share a class of blocks, and grow past what was cleared before.
    for (const series& sizes :
         {series{256, 1, 200}, series{130 * kib, 256 * kib, 140 * kib, 200 * kib}}) {
      for (const std::size_t size : sizes) {
        buffer fresh = take(size).value();
        ASSERT_TRUE(is_zeros(fresh)) << size;
        start(server_.send(holding(server_.allocate_for_overwrite(size), pattern(size))));
        ASSERT_EQ(run(client_.receive_into(fresh)).value(), size);
        holding(loop_->allocate_for_overwrite(size), pattern(size));
        holding(run(loop_->acquire_for_overwrite(size)), pattern(size));
      }
    }
  }
}

TEST_P(keeping, a_send_keeps_the_buffer_or_message_behind_its_part) {
  open(narrow());
  for (const std::size_t size : {100UZ, 160 * kib}) {
    start(server_.send(pattern(size, 3)));
    std::optional<message> received = run(client_.receive()).value();
    overfill(client_);
    {
      const buffer whole = filled(pattern(size, 0));
      const buffer viewed = filled(pattern(size + 1, 1));
      const buffer listed = filled(pattern(size, 2));
      start(client_.send(whole));
      start(client_.send(viewed.view(0, size), viewed.view(size)));
      start(client_.send(std::vector<memory_view>{listed}));
      start(client_.send(*received));
      received.reset();
    }
    const std::array successors{blank(size), blank(size + 1), blank(size)};
    ASSERT_TRUE(transfers(server_, client_, {size}));

    ASSERT_OK(run(receive_series(server_, overfill_sizes())));
    EXPECT_OK(run(receive_series(server_, {size, size + 1, size, size})));
  }
  EXPECT_TRUE(eventually([&] { return bytes_in_use() == 0; }));
}

TEST_P(keeping, a_part_that_has_a_view_still_sends_only_its_bytes) {
  struct front_of {
    std::span<const std::byte> bytes() const { return whole.bytes().first(5); }
    memory_view view() const { return whole; }

    buffer whole;
  };
  open();
  const front_of part{filled("front and the rest")};
  ASSERT_OK(run(client_.send(part)));
  EXPECT_EQ(next_text(server_), "front");
}

TEST_P(keeping, a_send_keeps_a_list_of_parts_that_is_moved_in) {
  open(narrow());
  overfill(client_);
  const auto part = [](std::string_view text) { return std::as_bytes(std::span(text)); };
  start(client_.send(std::vector{part("one "), part("two")}));
  const std::vector successor{part("not "), part("these")};
  ASSERT_OK(run(receive_series(server_, overfill_sizes())));
  EXPECT_EQ(next_text(server_), "one two");
}

TEST_P(keeping, a_window_keeps_its_buffer_until_it_is_revoked) {
  open();
  std::optional<buffer> owned = blank(kib);
  offer shared = share(*owned, rights::read_write);
  owned.reset();
  const buffer successor = blank(kib);

  std::string back(kib, '-');
  const std::string content = pattern(kib);
  ASSERT_OK(run(client_.write(content, shared.remote)));
  ASSERT_OK(run(client_.read(back, shared.remote)));
  EXPECT_EQ(back, content);
  EXPECT_EQ(text_of(successor), std::string(kib, '.'));
  EXPECT_EQ(bytes_in_use(), 2 * kib);
  ASSERT_OK(run(shared.local.revoke()));
  EXPECT_EQ(bytes_in_use(), kib);
}

TEST_P(keeping, transfers_and_receives_keep_their_local_buffers) {
  open();
  buffer owned = blank(8 * kib);
  const offer shared = share(owned, rights::read_write);
  std::optional<buffer> source = filled(pattern(owned.size()));
  std::optional<buffer> for_read = blank(owned.size());
  std::optional<buffer> for_receive = blank(owned.size());
  std::vector<transfer> ranges{{0, 0, owned.size()}};
  auto writing = client_.write(*source, shared.remote, ranges);
  auto reading = client_.read(*for_read, shared.remote);
  auto receiving = client_.receive_into(*for_receive);
  for (auto* gone : {&source, &for_read, &for_receive}) gone->reset();
  ranges.front().size = 1;
  const std::array successors{blank(owned.size()), blank(owned.size()), blank(owned.size())};

  EXPECT_OK(run(std::move(writing)));
  EXPECT_OK(run(std::move(reading)));
  start(server_.send(pattern(100)));
  EXPECT_OK(run(std::move(receiving)));
  EXPECT_TRUE(is_pattern(text_of(owned), owned.size()));
  for (const buffer& each : successors) EXPECT_TRUE(text_of(each) == std::string(each.size(), '.'));
  EXPECT_EQ(bytes_in_use(), 4 * owned.size());
}

TEST_P(keeping, the_owner_cannot_take_a_subwindow_for_a_limit) {
  open();
  buffer owned = blank(kib);
  const offer shared = share(owned, rights::read);
  EXPECT_FAILS(shared.local.remote().subwindow(0, 8), errc::invalid_argument, "would not limit");
  EXPECT_EQ(shared.remote.subwindow(0, 8).value().size(), 8U);
}

}  // namespace
}  // namespace rdmio::test
