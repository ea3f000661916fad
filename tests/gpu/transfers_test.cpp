// GPU memory at either end, on any driver.

#include <random>

#include "base/sanitizer.hpp"
#include "gpu/gpu_case.hpp"

namespace rdmio::test {
namespace {

using gpu_transfers = gpu_case;
INSTANTIATE_TEST_SUITE_P(, gpu_transfers, testing::ValuesIn(subjects()), subject_name);

/// Around each size at which the way changes. A card's last piece of the longest would be tiny.
const series telling_sizes{1, 64, 65, 4095, 4096, 64 * kib + 1, 128 * kib, mib + 40};

TEST_P(gpu_transfers, messages_go_between_any_two_places) {
  open();
  for (const auto& [from, to] :
       {std::pair(place::gpu, place::gpu), std::pair(place::gpu, place::host),
        std::pair(place::host, place::gpu)}) {
    for (const std::size_t size : telling_sizes) {
      const memory source = lying_on(from, pattern(size, size));
      const memory room = lying_on(to, std::string(size + 2, '.'));
      auto receiving = start(server_.receive_into(room.view(1)));
      ASSERT_OK(run(client_.send(source)));
      ASSERT_EQ(receiving.wait().value(), size);
      ASSERT_TRUE(text_of(room) == '.' + pattern(size, size) + '.') << size;

      // This one waits in the queue.
      spoil(room, '.');
      ASSERT_OK(run(client_.send(source)));
      ASSERT_OK(run(client_.flush()));
      if (size > 1) {
        EXPECT_FAILS(run(server_.receive_into(room.view(3))), errc::too_large);
      }
      ASSERT_EQ(run(server_.receive_into(room.view(1))).value(), size);
      ASSERT_TRUE(text_of(room) == '.' + pattern(size, size) + '.') << size;
    }
  }
}

TEST_P(gpu_transfers, reads_and_writes_go_between_any_two_places) {
  open();
  const std::size_t largest = telling_sizes.back();
  for (const auto& [near, far] :
       {std::pair(place::gpu, place::host), std::pair(place::host, place::gpu)}) {
    const memory owned = lying_on(far, std::string(largest + 3, '.'));
    const offer shared = share(owned, rights::read_write);
    for (const std::size_t size : telling_sizes) {
      const memory source = lying_on(near, pattern(size, size));
      ASSERT_OK(run(client_.write(source, shared.remote, 3)));
      ASSERT_TRUE(text_of(owned.view(0, size + 3)) == "..." + pattern(size, size)) << size;
      const memory back = lying_on(near, std::string(size + 1, '.'));
      ASSERT_OK(run(client_.read(back.view(0, size), shared.remote, 3)));
      ASSERT_TRUE(text_of(back) == pattern(size, size) + '.') << size;
    }
  }
}

TEST_P(gpu_transfers, transfers_far_larger_than_the_staging_take_little_of_it) {
  open();
  const std::string content = pattern(scaled(96 * mib, 20 * mib));
  const memory source = on_gpu(content);
  const memory owned = on_gpu(std::string(content.size(), '.'));
  const offer shared = share(owned, rights::read_write);
  ASSERT_OK(run(client_.write(source, shared.remote)));
  spoil(source, '.');
  ASSERT_OK(run(client_.read(source, shared.remote)));
  const std::size_t quarantine = detail::under_sanitizer() ? 64 * mib : 0;
  EXPECT_LT(loop_->stats().pool_bytes, 64 * mib + quarantine);
  EXPECT_TRUE(text_of(source) == content);
}

TEST_P(gpu_transfers, the_later_of_two_writes_to_one_place_wins) {
  open();
  const memory owned = blank(16 * kib);
  const offer shared = share(owned, rights::read_write);
  const memory source = filled(pattern(64 * owned.size()));
  std::vector<transfer> ranges;
  ranges.reserve(64);
  for (std::size_t i = 0; i < 64; ++i) ranges.push_back({i * 1000, 0, 1000});
  for (std::size_t i = 0; i < 20; ++i)
    start(client_.write(source.view(i * owned.size(), owned.size()), shared.remote));
  start(client_.write(source, shared.remote, ranges));
  const memory back = blank(owned.size());
  ASSERT_OK(run(client_.read(back, shared.remote)));
  const std::string all = text_of(source);
  EXPECT_TRUE(text_of(back) ==
              all.substr(63'000, 1000) + all.substr(19 * owned.size() + 1000, owned.size() - 1000));
}

TEST_P(gpu_transfers, a_flag_in_host_memory_follows_the_write_before_it) {
  open();
  const memory owned = blank(700 * kib);
  const offer data = share(owned, rights::write);
  std::array<char, 1> flag{};
  const offer announcing = share(flag, rights::write);
  for (char round = 1; round <= 4; ++round) {
    const std::string content = pattern(3 * kib * round * round * round, round);
    start(client_.write(content, data.remote));
    auto flagging = start(client_.write(std::span(&round, 1), announcing.remote));
    ASSERT_TRUE(eventually([&] { return flag[0] == round; }));
    EXPECT_TRUE(text_of(owned.view(0, content.size())) == content);
    ASSERT_OK(flagging.wait());
  }
}

TEST_P(gpu_transfers, a_byte_stream_takes_it) {
  open();
  stream out(std::move(client_));
  stream in(std::move(server_));
  const std::string content = pattern(700 * kib);
  const memory source = filled(content);
  std::string room(content.size() + 9, '.');
  auto reading = start(in.read_exactly(room));
  ASSERT_OK(run(out.write("head", source.view(0, 5), source)));
  ASSERT_OK(reading.wait());
  EXPECT_TRUE(room == "head" + content.substr(0, 5) + content);
}

TEST_P(gpu_transfers, what_cannot_work_is_refused_and_the_connection_goes_on) {
  open();
  const memory bytes = blank(4096);
  EXPECT_EQ(locate(address_of(bytes).data()).value().gpu, 0);
  EXPECT_EQ(locate(&bytes).value().gpu, std::nullopt);
  EXPECT_FAILS(run(server_.expose(bytes, rights::atomic)), errc::unsupported, "atomics");
  EXPECT_FAILS(client_.try_send(bytes), errc::unsupported, "try_send");
  const std::span<const std::byte> constant = address_of(bytes);
  const memory read_only = loop_->pin(constant).value();
  EXPECT_FAILS(run(server_.receive_into(read_only)), errc::invalid_argument, "read-only");
  EXPECT_FAILS(loop_->pin(std::span(constant.data(), 64 * mib)), errc::invalid_argument,
               "runs past");
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(gpu_transfers, messages_that_have_arrived_can_be_received_after_the_end) {
  open();
  start(client_.send("last words"));
  start(client_.send(""));
  ASSERT_OK(run(client_.close()));
  const memory room = blank(10);
  EXPECT_EQ(run(server_.receive_into(room)).value(), 10);
  EXPECT_EQ(run(server_.receive_into(room)).value(), 0);
  EXPECT_FAILS(run(server_.receive_into(room)), errc::end_of_stream);
  EXPECT_EQ(text_of(room), "last words");
}

TEST_P(gpu_transfers, a_receive_that_is_destroyed_gives_its_message_back) {
  open();
  for (const std::size_t size : {std::size_t{100}, 700 * kib}) {
    for (std::size_t turns = 0; turns < 12; ++turns) {
      const memory source = filled(pattern(size, turns));
      const memory room = blank(size);
      auto sending = start(client_.send(source));
      {
        task_group doomed(*loop_);
        // The sleep keeps the result from being taken.
        doomed.spawn(when_all(server_.receive_into(room), loop_->sleep(1h)));
        idle(turns * turns * 15us);
      }
      spoil(room, 'x');
      ASSERT_TRUE(is_pattern(next_text(server_), size, turns));
      ASSERT_OK(sending.wait());
      ASSERT_EQ(text_of(room).find_first_not_of('x'), std::string::npos);
    }
  }
}

TEST_P(gpu_transfers, every_message_arrives_once_while_both_ends_cancel_at_random) {
  open({.receive_window = 256 * kib, .grace_period = 30s});
  std::minstd_rand random;
  std::vector<std::string> sent;
  std::vector<std::string> received;
  const auto soon = [&random] {
    return duration(10us) * (random() % 3 == 0 ? random() % 60 : 1'000'000);
  };
  const auto send_all = [&]() -> task<result<>> {
    for (std::size_t number = 0; number < 60; ++number) {
      const std::string content =
          pattern(1 + random() % (number % 2 == 0 ? 9000 : 900 * kib), number);
      const memory source = filled(content);
      const auto outcome = co_await client_.send(source).timeout(soon());
      if (outcome) sent.push_back(content);
      if (!outcome && outcome.error() != errc::timed_out) co_return outcome;
      spoil(source, 'x');
    }
    co_return co_await client_.shutdown();
  };
  const auto receive_all = [&]() -> task<result<>> {
    const memory room = blank(900 * kib);
    for (;;) {
      const auto size = co_await server_.receive_into(room).timeout(soon());
      if (size) received.push_back(text_of(room.view(0, *size)));
      if (!size && size.error() != errc::timed_out) co_return std::unexpected(size.error());
      spoil(room, 'y');
    }
  };
  auto receiving = start(receive_all());
  EXPECT_OK(run(send_all()));
  EXPECT_FAILS(receiving.wait(), errc::end_of_stream);
  EXPECT_GT(sent.size(), 30);
  EXPECT_TRUE(received == sent);
}

}  // namespace
}  // namespace rdmio::test
