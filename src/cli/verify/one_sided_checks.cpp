#include <fmt/format.h>
#include <rdmio/when_all.hpp>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/text.hpp"
#include "cli/verify/checks.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// The bytes on each side of a transfer that must not change. Odd, so that nothing is aligned.
constexpr std::size_t margin = 61;

/// One transfer of `size` bytes, which either end starts on a window of the other's. The margins
/// around its destination are outside that window or view.
task<> transfer_between_margins(probe& link, verb way, bool by_server, std::size_t size) {
  verification& run = link.run;
  const bool to_server = (way == verb::write) != by_server;
  const std::uint64_t payload = run.new_seed();
  const std::uint64_t around = run.new_seed();
  const std::span bytes = link.local.bytes();
  const memory_view range = link.local.view(margin, size);
  const std::array margins{std::size_t{0}, margin + size};

  remote_window far;
  window offered;
  if (by_server) {
    run.step = "exposing " + format_size(size) + " here";
    offered = (co_await link.peer.expose(range, rights::read_write)).value();
  } else {
    far = co_await link.expose_there(margin, size);
  }

  run.step = fmt::format("a {} of {} by {}", way == verb::read ? "read" : "write",
                         format_size(size), by_server ? "the server" : "this end");
  if (to_server) fill_pattern(bytes.subspan(margin, size), payload);
  if (!to_server) co_await link.ask({verb::fill, margin, size, payload});
  for (const std::size_t offset : margins) {
    fill_pattern(bytes.subspan(offset, margin), to_server ? payload : around);
    co_await link.ask({verb::fill, offset, margin, to_server ? around : payload});
  }

  if (by_server) {
    co_await link.ask({way, margin, size, 0, offered.remote()});
  } else if (way == verb::read) {
    (co_await link.peer.read(range, far)).value();
  } else {
    (co_await link.peer.write(range, far)).value();
  }

  if (to_server) co_await link.ask({verb::check, margin, size, payload});
  if (!to_server) check_pattern(range.bytes(), payload).value();
  run.step = "the bytes beside " + run.step;
  for (const std::size_t offset : margins) {
    if (to_server) co_await link.ask({verb::check, offset, margin, around});
    if (!to_server) check_pattern(bytes.subspan(offset, margin), around).value();
  }
  // Under a locked-memory limit, there may be no room for the next window beside this one.
  (co_await offered.revoke()).value();
  co_await link.ask({verb::revoke});
}

task<conclusion> check_transfers(verification& run, verb way) {
  const std::size_t room = run.pinnable_size();
  probe link = co_await probe::open(run, room, true);
  for (const std::size_t size : {std::size_t{1}, std::size_t{9001}, room - 2 * margin}) {
    for (const bool by_server : {false, true})
      co_await transfer_between_margins(link, way, by_server, size);
  }
  co_return co_await link.pass("by each end, in buffers of " + format_size(room));
}

/// Uneven ranges that cover `size` bytes, and lie in the opposite order at the two ends.
std::vector<rdmio::transfer> mirrored_ranges(std::size_t size) {
  std::vector<rdmio::transfer> ranges;
  for (std::size_t offset = 0; offset < size; offset += ranges.back().size) {
    const std::size_t length = std::min(1 + ranges.size() * 997 % 5003, size - offset);
    ranges.push_back({size - offset - length, offset, length});
  }
  return ranges;
}

std::uint64_t first_word_of(std::uint64_t seed) {
  std::uint64_t word = 0;
  fill_pattern(std::as_writable_bytes(std::span(&word, 1)), seed);
  return word;
}

void require_word(std::uint64_t found, std::uint64_t expected) {
  require(found == expected, fmt::format("it found {:#x} instead of {:#x}", found, expected));
}

}  // namespace

task<conclusion> check_reads(verification& run) { return check_transfers(run, verb::read); }
task<conclusion> check_writes(verification& run) { return check_transfers(run, verb::write); }

task<conclusion> check_batches(verification& run) {
  const std::size_t size = verify_settings::least_size;
  probe link = co_await probe::open(run, size, false);
  const remote_window far = co_await link.expose_there(0, size);
  const std::vector<rdmio::transfer> ranges = mirrored_ranges(size);
  std::byte* const here = link.local.bytes().data();
  std::vector<std::byte> in_order(size);

  run.step = fmt::format("a read of {} ranges", ranges.size());
  std::uint64_t seed = run.new_seed();
  co_await link.ask({verb::fill, 0, size, seed});
  (co_await link.peer.read(link.local.view(), far, ranges)).value();
  for (const rdmio::transfer& range : ranges)
    std::memcpy(&in_order[range.remote_offset], here + range.local_offset, range.size);
  check_pattern(in_order, seed).value();

  run.step = fmt::format("a write of {} ranges, with a message behind it", ranges.size());
  seed = run.new_seed();
  fill_pattern(in_order, seed);
  for (const rdmio::transfer& range : ranges)
    std::memcpy(here + range.local_offset, &in_order[range.remote_offset], range.size);
  const order::encoded behind = order{verb::check, 0, size, seed}.encode();
  (co_await link.peer.write_then_send(link.local.view(), far, ranges, behind)).value();
  co_await link.answer();
  co_return co_await link.pass(
      fmt::format("{} ranges read and written, in ordinary memory", ranges.size()));
}

task<conclusion> check_atomics(verification& run) {
  constexpr std::size_t word_size = sizeof(std::uint64_t);
  constexpr std::uint64_t count = 64;
  // It carries into both halves of the word.
  constexpr std::uint64_t addend = 0x1'8000'0001;
  probe link = co_await probe::open(run, verify_settings::least_size, true);
  const remote_window far = co_await link.expose_there(0, word_size);
  const std::uint64_t before = run.new_seed();
  const std::uint64_t after = run.new_seed();
  co_await link.ask({verb::fill, 0, word_size, before});

  run.step = fmt::format("one of {} fetch_adds at once", count);
  std::vector<atomic_operation> additions;
  while (additions.size() < count) additions.push_back(link.peer.fetch_add(far, 0, addend));
  const auto outcomes = co_await when_all(std::move(additions));
  const std::uint64_t start = first_word_of(before);
  std::vector<std::uint64_t> added;
  added.reserve(count);
  for (const result<std::uint64_t>& found : outcomes) added.push_back(found.value() - start);
  std::ranges::sort(added);
  for (std::uint64_t index = 0; index < count; ++index)
    require_word(start + added[index], start + index * addend);

  const std::uint64_t sum = start + count * addend;
  run.step = "a compare_swap that must not swap";
  require_word((co_await link.peer.compare_swap(far, 0, start, 0)).value(), sum);
  run.step = "a compare_swap that must swap";
  require_word((co_await link.peer.compare_swap(far, 0, sum, first_word_of(after))).value(), sum);
  co_await link.ask({verb::check, 0, word_size, after});
  co_return co_await link.pass("fetch_add and compare_swap");
}

}  // namespace rdmio::cli
