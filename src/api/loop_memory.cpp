// The loop's functions for buffers and pins.

#include <fcntl.h>

#include <rdmio/event.hpp>
#include <rdmio/loop.hpp>

#include "base/failure.hpp"
#include "memory/buffer_pool.hpp"
#include "memory/gpu/gpu_gate.hpp"
#include "memory/pin_cache.hpp"
#include "memory/pinned_block.hpp"

namespace rdmio {

result<buffer> loop::allocate(std::size_t size) noexcept {
  return detail::buffer_pool::allocate(*core_, size, detail::contents::zeros);
}

result<buffer> loop::allocate_for_overwrite(std::size_t size) noexcept {
  return detail::buffer_pool::allocate(*core_, size, detail::contents::anything);
}

detail::allocation_operation loop::acquire(std::size_t size) noexcept {
  return {*core_, size, detail::contents::zeros};
}

detail::allocation_operation loop::acquire_for_overwrite(std::size_t size) noexcept {
  return {*core_, size, detail::contents::anything};
}

result<memory> loop::pin(memory_view bytes) noexcept {
  using namespace detail;
  const memory_part part = part_of(bytes);
  if (part.size == 0) return failure(errc::invalid_argument, "cannot pin 0 bytes");
  if (part.home != nullptr) {
    return failure(errc::invalid_argument,
                   "cannot pin a buffer or pinned memory again: use a view of it");
  }
  const auto device = gpu::find(bytes.bytes());
  if (!device) return failure(in_context("cannot pin", device.error()));
  return or_out_of_memory([&]() -> result<memory> {
    if (*device != nullptr) {
      const auto home = std::make_shared<region>(
          bytes.bytes(), region::traits{.writable = part.writable, .device = *device});
      return as_memory(home, home->whole());
    }
    return as_memory(
        core_->options().registration_cache > 0
            ? core_->use<pin_cache>().find_or_add(part)
            : std::make_shared<region>(bytes.bytes(), region::traits{.writable = part.writable}),
        part);
  });
}

result<memory> loop::pin(const dmabuf& bytes) noexcept {
  using namespace detail;
  if (bytes.size == 0) return failure(errc::invalid_argument, "cannot pin 0 bytes");
  auto own = descriptor::open([&] { return ::fcntl(bytes.fd, F_DUPFD_CLOEXEC, 0); });
  if (!own) return system_failure("cannot pin the dma-buf");
  return or_out_of_memory([&]() -> result<memory> {
    const auto home = std::make_shared<region>(std::move(own), bytes.offset, bytes.size);
    return as_memory(home, home->whole());
  });
}

task<result<void>> loop::wait_for(gpu_fence fence) {
  using namespace detail;
  const std::shared_ptr<gpu_event>& point = gpu_access::event(fence);
  if (!point) co_return result<void>();
  event changed;
  gpu_gate gate;
  auto step = gate.close(*core_, point->owner, point, continuation::to<&event::set>(&changed));
  if (step) step = co_await changed.wait();
  if (const auto open = gate.is_open(); step && !open) step = failure(open.error());
  co_return step;
}

}  // namespace rdmio
