// The loop's functions for buffers and pins.

#include <fcntl.h>

#include <rdmio/loop.hpp>

#include "base/failure.hpp"
#include "memory/buffer_pool.hpp"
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
  return or_out_of_memory([&]() -> result<memory> {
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

}  // namespace rdmio
