#include <rdmio/detail/scatter_operation.hpp>

#include <algorithm>

#include "base/failure.hpp"
#include "connection/gpu/message_runs.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

scatter_operation::scatter_operation(receive_lane& source,
                                     std::span<const memory_view> places) noexcept
    : awaitable(source, kind::message_into, std::span<std::byte>()) {
  listed_ = or_out_of_memory([&] { return list(places); });
}

result<void> scatter_operation::list(std::span<const memory_view> places) {
  std::vector<byte_view> extents;
  for (const memory_view& place : places) {
    const memory_part part = part_of(place);
    if (part.size == 0) continue;
    if (gpu_behind(part) == nullptr)
      return failure(errc::unsupported, "cannot receive into a list of places outside a GPU");
    if (home_region != nullptr && gpu_behind(part) != gpu_behind(home_region))
      return failure(errc::invalid_argument, "cannot receive one message into two GPUs");
    if (!part.writable)
      return failure(errc::invalid_argument, "cannot receive into read-only memory");
    what = wants = kind::into_device;
    home_region = part.home;
    extents.emplace_back(part.data, part.size);
    shares_.emplace_back(part.holder);
  }
  if (extents.empty()) return {};
  into = list_runs(extents, runs_);
  // A message that is given back is read from them again.
  std::ranges::sort(extents, {}, &byte_view::data);
  const auto overlap = [](byte_view low, byte_view high) {
    return low.data() + low.size() > high.data();
  };
  if (std::ranges::adjacent_find(extents, overlap) != extents.end())
    return failure(errc::invalid_argument, "cannot receive into places that overlap");
  return {};
}

bool scatter_operation::start(const start_context& context) noexcept {
  runs = runs_.size() > 1 ? &runs_ : nullptr;
  if (listed_) return submit(context.stop);
  leave_line();
  mark_served();
  return refuse(listed_.error());
}

result<std::size_t> scatter_operation::finish() noexcept {
  shares_.clear();
  leave_for_good();
  if (!outcome) return failure(outcome.error());
  return filled;
}

}  // namespace rdmio::detail
