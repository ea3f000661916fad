#include "memory/gpu/gpu_gate.hpp"

#include "base/failure.hpp"
#include "memory/region.hpp"

namespace rdmio {
namespace detail {

result<std::shared_ptr<gpu_event>> gpu_access::record(gpu& device, gpu_stream work) noexcept {
  if (work.scope_ == gpu_stream::scope::nothing) return nullptr;
  return or_out_of_memory([&]() -> result<std::shared_ptr<gpu_event>> {
    return device.record(work.is_named() ? std::optional(work.handle_) : std::nullopt);
  });
}

result<void> gpu_gate::close(loop_core& loop, gpu& device, continuation on_change) noexcept {
  auto fence = gpu_access::record(
      device, loop.stream_of_start != nullptr ? *loop.stream_of_start : gpu_stream());
  return fence ? close(loop, device, std::move(*fence), on_change) : failure(fence.error());
}

result<void> gpu_gate::close(loop_core& loop, gpu& device, std::shared_ptr<gpu_event> fence,
                             continuation on_change) noexcept {
  return or_out_of_memory([&]() -> result<void> {
    auto& copier = loop.use<gpu_copier>();
    if (!fence && copier.is_open(device)) return {};
    auto added = assign(order_, copier.add(device, on_change));
    if (added) order_->fence = std::move(fence);
    return added;
  });
}

}  // namespace detail

result<gpu_fence> gpu_fence::record(const memory_view& bytes, gpu_stream work) noexcept {
  using namespace detail;
  gpu_fence made;
  const memory_part part = part_of(bytes);
  result<gpu*> device = part.home != nullptr ? gpu_behind(part) : gpu::find(bytes.bytes());
  if (device == nullptr && work.is_named()) device = gpu::of_stream(gpu_access::handle(work));
  if (!device) return failure(device.error());
  const auto marked =
      *device != nullptr ? assign(made.event_, gpu_access::record(**device, work)) : result<void>();
  if (!marked) return failure(marked.error());
  return made;
}

}  // namespace rdmio
