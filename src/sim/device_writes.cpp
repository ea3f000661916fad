#include "sim/device_writes.hpp"

#include <algorithm>

#include "sim/memory.hpp"

namespace rdmio::sim {
namespace {

using piece = posted_buffer::piece;

/// Far longer than a real one takes, so that a missing flush shows. An attached GPU does not run on
/// simulated time, so writes to it have no such limit.
constexpr duration longest_posted_write = 500us;

const memory_region* region_that_posts(world& w, const piece& bytes) {
  const memory_region* const region = bytes.key != 0 ? region_behind(w, bytes.key) : nullptr;
  const bool posts =
      region != nullptr && region->on_device() && !region->device_memory.orders_writes;
  return posts ? region : nullptr;
}

void post_write(world& w, const memory_region& region, std::byte* target,
                std::span<const std::byte> bytes) {
  const card* const writer = region.home;
  auto& posted = w.device_writes[{writer, region.device_memory.gpu}];
  if (posted.empty() && region.device_memory.gpu == unattached_gpu)
    w.after(longest_posted_write, [&w, writer] { land_device_writes(w, *writer, unattached_gpu); });
  posted.emplace_back(target, std::vector(bytes.begin(), bytes.end()));
}

}  // namespace

void land_device_writes(world& w, const card& writer, int gpu) {
  const auto posted = w.device_writes.extract({&writer, gpu});
  if (!posted) return;
  for (const auto& [target, bytes] : posted.mapped()) std::ranges::copy(bytes, target);
}

void land_device_writes(world& w, const card& writer) {
  for (auto next = w.device_writes.begin(); next != w.device_writes.end();) {
    const auto [owner, gpu] = (next++)->first;
    if (owner == &writer) land_device_writes(w, writer, gpu);
  }
}

void note_read(world& w, std::span<const piece> from) {
  if (w.device_writes.empty()) return;
  for (const piece& each : from) {
    if (const memory_region* const region = region_that_posts(w, each))
      land_device_writes(w, *region->home, region->device_memory.gpu);
  }
}

void move_bytes(world& w, std::span<const piece> to, std::span<const piece> from,
                std::uint64_t offset, std::uint64_t count) {
  note_read(w, from);
  if (std::ranges::none_of(to, [&](const piece& each) { return region_that_posts(w, each); }))
    return copy_pieces(to, from, offset, count);
  std::vector<std::byte> bytes(offset + count);
  const piece held{bytes.data(), static_cast<std::uint32_t>(bytes.size()), 0};
  copy_pieces({&held, 1}, from, offset, count);
  std::uint64_t start = 0;
  for (const piece& each : to) {
    const std::uint64_t first = std::max(start, offset);
    const std::uint64_t end = std::min(start + each.length, offset + count);
    if (first < end) {
      const std::span part(bytes.data() + first, end - first);
      if (const memory_region* const region = region_that_posts(w, each)) {
        post_write(w, *region, each.data + (first - start), part);
      } else {
        std::ranges::copy(part, each.data + (first - start));
      }
    }
    start += each.length;
  }
}

}  // namespace rdmio::sim
