// A thousand connections on the first device, with both ends in this process.

#include <malloc.h>

#include <rdmio/rdmio.hpp>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>

#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/pattern.hpp"
#include "support/pending.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

using namespace std::literals;

constexpr std::size_t kib = 1024;

std::size_t wanted_connections() {
  const char* const asked = std::getenv("RDMIO_TEST_CONNECTIONS");
  return asked != nullptr ? std::stoul(asked) : 1000;
}

struct couple {
  connection client;
  connection server;
};

/// What the kernel holds, for all processes: "mr", "qp" or "cm_id".
std::size_t kernel_objects(const std::string& kind) {
  const std::unique_ptr<FILE, int (*)(FILE*)> listing(
      ::popen(("rdma resource show " + kind).c_str(), "r"), ::pclose);
  std::size_t lines = 0;
  for (int letter = 0; (letter = std::fgetc(listing.get())) != EOF;)
    lines += letter == '\n' ? 1 : 0;
  return lines;
}

task<result<>> pass(connection& from, connection& to, const std::string& text) {
  const auto sent = co_await from.send(text);
  if (!sent) co_return sent;
  const auto got = co_await to.receive();
  if (!got) co_return std::unexpected(got.error());
  if (got->text() != text)
    co_return std::unexpected(error(errc::protocol, "a message has changed"));
  co_return result<>();
}

task<result<>> echo_once(couple& ends, std::string text) {
  const auto forth = co_await pass(ends.client, ends.server, text);
  if (!forth) co_return forth;
  co_return co_await pass(ends.server, ends.client, text);
}

class scale : public testing::Test {
 protected:
  /// The emulator must not be taken for a cut link.
  static constexpr connection_options options{.peer_timeout = 2min, .zero_copy_threshold = 4 * kib};

  void SetUp() override {
    ASSERT_FALSE(devices().empty()) << "run this in scripts/lab, or set RDMIO_TEST_DEVICES";
    const std::string host = devices().front().address;
    door_ = listen(loop_, "rdma://" + (host.contains(':') ? '[' + host + ']' : host) + ":0",
                   {.connection = options})
                .value();
    couples_.reserve(connection_count_);
  }

  template <class Operation>
  auto run(Operation work) {
    return loop_.run(std::move(work).timeout(2min));
  }

  void grow_to(std::size_t count) {
    while (couples_.size() < count) {
      connection client = run(connect(loop_, door_.address(), {.connection = options})).value();
      couples_.push_back({std::move(client), run(door_.accept()).value()});
    }
  }

  /// All at once, but for the first `skipped`.
  void exchange(std::size_t skipped = 0) {
    std::vector<task<result<>>> all;
    for (std::size_t i = skipped; i < couples_.size(); ++i)
      all.push_back(echo_once(couples_[i], pattern(200, i)));
    for (const result<>& outcome : run(when_all(std::move(all)))) ASSERT_OK(outcome);
  }

  struct usage {
    /// The provider maps its queues apart from the heap, but its bookkeeping is counted.
    std::size_t own = 0;
    std::size_t resident = 0;
  };

  usage measure() {
    const struct mallinfo2 heap = ::mallinfo2();
    return {heap.uordblks + heap.hblkhd + loop_.stats().process_pinned_bytes, memory_footprint()};
  }

  /// Each has messages unread, a window, a read and an offered buffer under way when it is killed.
  void load_and_kill() {
    std::vector<buffer> buffers;
    std::vector<window> windows;
    std::vector<message> kept;
    kept.reserve(couples_.size());
    for (couple& each : couples_) {
      windows.push_back(
          run(each.server.expose(buffers.emplace_back(loop_.allocate(4 * kib).value()),
                                 rights::read))
              .value());
      each.server.send("kept").then([](auto) {});
    }
    for (couple& each : couples_) kept.push_back(run(each.client.receive()).value());
    std::size_t ended = 0;
    const auto count = [&ended](const auto& /*outcome*/) { ++ended; };
    for (std::size_t i = 0; i < couples_.size(); ++i) {
      auto& [client, server] = couples_[i];
      client.send("unread").then(count);
      client.send(loop_.allocate(4 * kib).value()).then(count);
      client.read(buffers.emplace_back(loop_.allocate(4 * kib).value()), windows[i].remote())
          .then(count);
      (i % 2 == 0 ? client : server).closed().then(count);
      loop_.poll();
      (i % 2 == 0 ? server : client) = {};
    }
    const time_point limit = loop_.now() + 2min;
    while (ended < 4 * couples_.size() && loop_.now() < limit) loop_.run(loop_.sleep(10ms)).value();
    EXPECT_EQ(ended, 4 * couples_.size());
    couples_.clear();
  }

  /// By name, so that a difference explains itself.
  std::map<std::string, std::size_t> counts() {
    const loop_stats held = loop_.stats();
    return {{"connections", held.open_connections},
            {"pool blocks", held.pool_blocks_in_use},
            {"buffer bytes", held.buffer_bytes},
            {"pinned bytes", held.process_pinned_bytes},
            {"registrations", held.process_registrations},
            {"descriptors", open_descriptors()},
            {"the kernel's regions", kernel_objects("mr")},
            {"the kernel's queue pairs", kernel_objects("qp")}};
  }

  const std::size_t connection_count_ = wanted_connections();
  loop loop_;
  listener door_;
  std::vector<couple> couples_;
};

// One case, since connecting takes most of the time.
TEST_F(scale, many_connections_are_small_and_independent_and_leave_nothing_behind) {
  // The first use of a device opens descriptors that stay.
  grow_to(1);
  couples_.clear();
  loop_.run(loop_.sleep(3s)).value();
  const auto at_first = counts();

  const std::size_t few = connection_count_ / 10;
  grow_to(few);
  exchange();
  const usage before = measure();
  grow_to(connection_count_);
  exchange();
  const usage after = measure();
  const std::size_t further_ends = 2 * (connection_count_ - few);
  const std::size_t own = (after.own - before.own) / further_ends;
  std::cout << "each further idle connection, at one end: " << own << " bytes of heap and pools, "
            << (after.resident - before.resident) / further_ends << " bytes resident\n";
  EXPECT_LE(own, 32 * kib);

  // More than the reader's window, so that it stays stuck while all others make progress.
  couple& stalled = couples_.front();
  const std::string block = pattern(64 * kib);
  for (std::size_t sent = 0; sent < options.receive_window; sent += block.size())
    ASSERT_OK(run(stalled.client.send(block)));
  pending stuck(loop_, stalled.client.send(block));
  exchange(1);
  EXPECT_FALSE(stuck.done());
  EXPECT_EQ(loop_.stats().traffic.window_stalls, stalled.client.stats().window_stalls);
  for (std::size_t got = 0; got <= options.receive_window; got += block.size())
    ASSERT_TRUE(run(stalled.server.receive()).value().text() == block);
  EXPECT_OK(stuck.wait());

  EXPECT_GE(counts()["the kernel's queue pairs"], 2 * connection_count_);
  load_and_kill();
  const time_point limit = loop_.now() + 1min;
  while (counts() != at_first && loop_.now() < limit) loop_.run(loop_.sleep(1s)).value();
  EXPECT_EQ(counts(), at_first);
}

}  // namespace
}  // namespace rdmio::test
