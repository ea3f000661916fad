#include <fmt/format.h>

#include <array>

#include "base/text.hpp"
#include "cli/verify/checks.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// Around inline data, the MTUs, a packet, the threshold for zero-copy and the receive window.
constexpr auto message_sizes = std::to_array<std::size_t>(
    {0, 1, 64, 1000, 4097, 9001, (64 << 10) + 1, 128 << 10, 1 << 20, (4 << 20) + 1});

task<> exchange_each_size(probe& link) {
  const std::size_t largest = link.local.bytes().size();
  for (const std::size_t size : message_sizes) {
    if (size < largest) co_await link.exchange(size);
  }
  co_await link.exchange(largest);
}

/// More than a connection has credits for, each with a pattern of its own.
task<> send_burst(probe& link) {
  constexpr std::size_t count = 200;
  link.run.step = fmt::format("{} messages in a row to the server", count);
  for (std::size_t index = 0; index < count; ++index) {
    const order asked{verb::take, 0, index * 37, link.run.new_seed()};
    fill_pattern(link.local.bytes().first(asked.size), asked.seed);
    co_await link.post(asked);
    (co_await link.peer.send(link.local.view(0, asked.size))).value();
  }
  for (std::size_t index = 0; index < count; ++index) co_await link.answer();
}

}  // namespace

task<conclusion> check_messages(verification& run) {
  const std::size_t largest = run.report.settings.size;
  probe link = co_await probe::open(run, largest, false);
  co_await exchange_each_size(link);
  // By now both ends have large receives, and so packets are as long as they get.
  co_await link.exchange(verify_settings::least_size);
  co_await send_burst(link);
  co_return co_await link.pass("up to " + format_size(largest) + " each way, in ordinary memory");
}

task<conclusion> check_buffer_messages(verification& run) {
  const std::size_t largest = run.report.settings.size;
  // A buffer is registered whole, so one that is too large for that would only ever be copied.
  probe link = co_await probe::open(run, run.pinnable_size(), true);
  co_await exchange_each_size(link);
  connection_stats counted = link.peer.stats();
  std::uint64_t uncopied = counted.zero_copy_sends + counted.zero_copy_receives;
  if (run.pinnable_size() < largest) {
    probe large = co_await probe::open(run, largest, true);
    co_await large.exchange(largest);
    counted = large.peer.stats();
    uncopied += counted.zero_copy_sends + counted.zero_copy_receives;
    (co_await large.peer.close()).value();
  }
  co_return co_await link.pass(
      fmt::format("up to {} each way, {} of them zero-copy", format_size(largest), uncopied));
}

}  // namespace rdmio::cli
