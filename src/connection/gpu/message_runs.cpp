#include "connection/gpu/message_runs.hpp"

#include <algorithm>

namespace rdmio::detail {

std::span<std::byte> list_runs(std::span<const byte_view> places, std::vector<transfer>& runs) {
  const std::byte* const base = std::ranges::min(places, {}, &byte_view::data).data();
  std::size_t total = 0;
  for (const byte_view place : places) {
    runs.push_back({static_cast<std::size_t>(place.data() - base), total, place.size()});
    total += place.size();
  }
  return {const_cast<std::byte*>(base), total};
}

std::vector<transfer> runs_within(std::span<const transfer> runs, std::uint64_t offset,
                                  std::size_t size, std::size_t longest) {
  std::vector<transfer> found;
  auto next = std::ranges::upper_bound(runs, offset, {}, &transfer::remote_offset) - 1;
  for (const std::uint64_t end = offset + size; offset < end;) {
    const std::size_t passed = offset - next->remote_offset;
    const std::size_t taken = std::min({next->size - passed, end - offset, longest});
    found.push_back({next->local_offset + passed, offset, taken});
    offset += taken;
    if (passed + taken == next->size) ++next;
  }
  return found;
}

void add_places(std::vector<byte_view>& to, const std::byte* base, std::span<const transfer> runs,
                std::uint64_t offset, std::size_t size) {
  if (runs.empty()) {
    to.emplace_back(base + offset, size);
    return;
  }
  for (const transfer& each : runs_within(runs, offset, size))
    to.emplace_back(base + each.local_offset, each.size);
}

}  // namespace rdmio::detail
