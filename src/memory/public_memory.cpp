// What <rdmio/memory.hpp> and the loop's memory functions declare.

#include <fcntl.h>

#include <rdmio/loop.hpp>
#include <rdmio/memory.hpp>

#include <stdexcept>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "memory/buffer_pool.hpp"
#include "memory/pin_cache.hpp"

namespace rdmio {
namespace detail {

region* region_of(const shared_block& held) noexcept {
  return static_cast<const block&>(held).area;
}

bool allocation_request::start(const start_context& context) {
  if (context.stopped()) return refuse(context.stop);
  pool = &buffer_pool::for_users(core_of(*loop));
  return pool->submit(*this);
}

void allocation_request::cancel(errc why) noexcept {
  if (waiting) pool->withdraw(*this, why);
}

}  // namespace detail

memory_view memory_view::view(std::size_t offset, std::size_t size) const {
  if (size == std::dynamic_extent && offset <= part_.size) size = part_.size - offset;
  if (offset > part_.size || size > part_.size - offset) {
    throw std::out_of_range("rdmio: the view at offset " + std::to_string(offset) +
                            " does not lie inside its " + detail::format_size(part_.size));
  }
  return memory_view(part_.slice(offset, size));
}

void buffer::resize(std::size_t size) {
  if (size > capacity_) {
    throw std::out_of_range("rdmio: a buffer of " + detail::format_size(capacity_) +
                            " cannot grow to " + detail::format_size(size));
  }
  part_.size = size;
}

void invalidate_pins(memory_view bytes) noexcept {
  if (!bytes.bytes().empty()) detail::pin_cache::invalidate_everywhere(detail::part_of(bytes));
}

result<buffer> loop::allocate(std::size_t size) {
  return detail::buffer_pool::for_users(*core_).allocate(size);
}

detail::allocation_operation loop::acquire(std::size_t size) noexcept { return {*core_, size}; }

result<memory> loop::pin(memory_view bytes) {
  using namespace detail;
  memory_part part = part_of(bytes);
  if (part.size == 0) return failure(errc::invalid_argument, "cannot pin 0 bytes");
  if (part.home != nullptr) {
    return failure(errc::invalid_argument,
                   "cannot pin a buffer or pinned memory again: use a view of it");
  }
  auto home =
      core_->options().registration_cache > 0
          ? core_->use<pin_cache>().find_or_add(part)
          : std::make_shared<region>(bytes.bytes(), region::traits{.writable = part.writable});
  part.home = home.get();
  return memory_access::adopt(std::move(home), part);
}

result<memory> loop::pin(const dmabuf& bytes) {
  using namespace detail;
  if (bytes.size == 0) return failure(errc::invalid_argument, "cannot pin 0 bytes");
  descriptor own(::fcntl(bytes.fd, F_DUPFD_CLOEXEC, 0));
  if (!own) return system_failure("cannot pin the dma-buf");
  auto home = std::make_shared<region>(std::move(own), bytes.offset, bytes.size);
  const memory_part whole = home->whole();
  return memory_access::adopt(std::move(home), whole);
}

}  // namespace rdmio
