#include "sim/device_writes.hpp"

#include <algorithm>

#include "sim/memory.hpp"

namespace rdmio::sim {
namespace {

using piece = posted_buffer::piece;

/// Far longer than a real one takes, so that a missing flush shows.
constexpr duration longest_posted_write = 500us;

const card* device_card(world& w, const piece& bytes) {
  const memory_region* const region = bytes.key != 0 ? region_behind(w, bytes.key) : nullptr;
  return region != nullptr && !region->dma_buf_mapping.empty() ? region->home : nullptr;
}

}  // namespace

void land_device_writes(world& w, const card& writer) {
  const auto posted = w.device_writes.extract(&writer);
  if (!posted) return;
  for (const auto& [target, bytes] : posted.mapped()) std::ranges::copy(bytes, target);
}

void note_read(world& w, std::span<const piece> from) {
  if (w.device_writes.empty()) return;
  for (const piece& each : from) {
    if (const card* const reader = device_card(w, each)) land_device_writes(w, *reader);
  }
}

void move_bytes(world& w, std::span<const piece> to, std::span<const piece> from,
                std::uint64_t offset, std::uint64_t count) {
  note_read(w, from);
  const card* const writer = to.size() == 1 ? device_card(w, to.front()) : nullptr;
  if (writer == nullptr) return copy_pieces(to, from, offset, count);
  std::vector<std::byte> bytes(offset + count);
  const piece held{bytes.data(), static_cast<std::uint32_t>(bytes.size()), 0};
  copy_pieces({&held, 1}, from, offset, count);
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(offset));
  auto& posted = w.device_writes[writer];
  if (posted.empty())
    w.after(longest_posted_write, [&w, writer] { land_device_writes(w, *writer); });
  posted.emplace_back(to.front().data + offset, std::move(bytes));
}

}  // namespace rdmio::sim
