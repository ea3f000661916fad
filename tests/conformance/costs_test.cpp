// What connections cost the process: allocations, wake-ups and descriptors.

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "conformance/fixture.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

constexpr std::string_view small =
    "sixty-four bytes or so, which is what a small message is made of";

class costs : public conformance_case {
 protected:
  void open_spinning() {
    loop_ = environment_->make_loop({.wait = wait_mode::spin});
    // Small, so that returning the window is part of the steady state.
    open({.receive_window = 8 * kib});
  }

  /// Call it after each round. It is false after the last, and has then set `allocated_`.
  bool another_round() {
    // Enough for the receives of both ends to have grown.
    const int rounds = scaled(5000, 300);
    if (++round_ == rounds) allocated_ = allocation_count();
    if (round_ < 2 * rounds) return true;
    allocated_ = allocation_count() - allocated_;
    return false;
  }

  void expect_no_allocations() const {
    if (!pools_keep_memory()) GTEST_SKIP() << "the pools are off under the sanitizer";
    // The copies that wait for a receipt come in blocks of 16 KiB, whose number rises and falls.
    EXPECT_LE(allocated_, environment_->encrypts() && on_rdma() ? 16U : 0U);
  }

  /// Drives the loop as another event loop would. Returns how often that slept.
  int host_until_done(const pending<result<>>& work) {
    int sleeps = 0;
    while (loop_->poll(), !work.done()) {
      if (!loop_->arm()) continue;
      pollfd wanted{.fd = loop_->fd(), .events = POLLIN, .revents = 0};
      if (::poll(&wanted, 1, 20'000) != 1) throw std::runtime_error("the loop missed a wake-up");
      ++sleeps;
    }
    return sleeps;
  }

  int round_ = 0;
  std::uint64_t allocated_ = 1;
};

INSTANTIATE_TEST_SUITE_P(, costs, testing::ValuesIn(subjects()), subject_name);

task<> echo(connection& peer) {
  while (auto message = co_await peer.receive()) (void)co_await peer.send(std::move(*message));
}

TEST_P(costs, steady_small_messages_allocate_nothing_by_coroutine) {
  open_spinning();
  loop_->spawn(echo(server_));
  const auto asker = [&]() -> task<> {
    std::array<std::byte, 64> room{};
    do {
      (co_await client_.send(small)).value();
      (co_await client_.receive().timeout(patience)).value();
      (co_await client_.send(small.substr(8), small.substr(56))).value();
      (co_await client_.receive_into(room)).value();
    } while (another_round());
  };
  run(asker());
  expect_no_allocations();
}

TEST_P(costs, steady_bursts_allocate_nothing) {
  open_spinning();
  const auto bursts = [&]() -> task<> {
    do {
      for (int count = 0; count < 16; ++count) (co_await client_.send(small)).value();
      for (int count = 0; count < 16; ++count) (co_await server_.receive()).value();
    } while (another_round());
  };
  run(bursts());
  expect_no_allocations();
}

TEST_P(costs, steady_small_messages_allocate_nothing_by_callback) {
  open_spinning();
  const std::function<void(connection&)> bounce = [&](connection& end) {
    end.send(small).then([](const result<>& sent) { sent.value(); });
    connection& other = &end == &client_ ? server_ : client_;
    other.receive().timeout(patience).then([&](const result<message>& got) {
      if (got.value().text() == small && another_round()) bounce(other);
    });
  };
  bounce(client_);
  loop_->run();
  expect_no_allocations();
}

TEST_P(costs, another_event_loop_can_drive_connections_and_sleeps_while_they_idle) {
  open(narrow());
  std::vector<ends> bystanders(8);
  for (ends& pair : bystanders) pair = dial_and_accept();
  const series sizes = mixed_sizes(200, 10 * kib);
  start(send_series(client_, sizes));
  auto receiving = start(receive_series(server_, sizes));
  host_until_done(receiving);
  EXPECT_OK(receiving.wait());

  idle();
  const int sleeps = host_until_done(start(loop_->sleep(200ms)));
  EXPECT_LT(sleeps, 50);
}

TEST_P(costs, a_large_registration_is_no_work_for_the_loop) {
  open();
  // Pinning faults each of these pages in, on the thread that does it.
  constexpr std::size_t size = 16 * mib;
  void* const pages =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  ::madvise(pages, size, MADV_NOHUGEPAGE);
  const auto faults = [] {
    rusage used{};
    ::getrusage(RUSAGE_THREAD, &used);
    return static_cast<std::size_t>(used.ru_minflt);
  };
  const std::size_t before = faults();
  const std::size_t pinned_before = loop_->stats().process_pinned_bytes;
  {
    const auto offered =
        run(server_.expose(std::span(static_cast<std::byte*>(pages), size), rights::read_write));
    EXPECT_OK(offered);
    EXPECT_EQ(loop_->stats().process_pinned_bytes >= pinned_before + size, uses_card());
    EXPECT_LT(faults() - before, size / static_cast<std::size_t>(::getpagesize()) / 2);
  }
  ::munmap(pages, size);
}

TEST_P(costs, connections_give_back_their_descriptors_however_they_end) {
  open();
  serve({.filter = [](const connect_request& request) {
    return verdict{request.greeting.empty(), {}};
  }});
  const std::size_t before = open_descriptors();
  for (int round = 0; round < 3; ++round) {
    auto closed = dial_and_accept();
    EXPECT_OK(run(closed.client.close()));
    dial_and_accept().server.abort();
    EXPECT_FAILS(dial({.greeting = "unwelcome"}), errc::rejected);
    EXPECT_FAILS(run(connect(*loop_, vacant_address())), errc::refused);
  }
  EXPECT_TRUE(eventually([&] { return open_descriptors() <= before; }));
}

}  // namespace
}  // namespace rdmio::test
