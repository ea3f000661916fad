// What <rdmio/memory.hpp> and the loop's memory functions declare.

#include <fcntl.h>

#include <rdmio/loop.hpp>
#include <rdmio/memory.hpp>

#include <stdexcept>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "memory/buffer_pool.hpp"
#include "memory/heap_pool.hpp"
#include "memory/pin_cache.hpp"

namespace rdmio {
namespace detail {
namespace {

/// Behind a `memory`.
struct pinned_block : block {
  /// Shared with the registration cache, and so with later pins of the same bytes.
  std::shared_ptr<region> kept;
  /// Of the message whose bytes these are, if they are one's.
  block_share source;
};

memory as_memory(std::shared_ptr<region> home, memory_part part) {
  auto made = std::make_unique<pinned_block>();
  made->holders = 1;
  made->source = block_share(part.holder);
  part.home = home.get();
  made->kept = std::move(home);
  part.holder = made.release();
  return memory_access::adopt(part);
}

[[gnu::noinline]] void unpin(block& unheld) noexcept {
  const std::unique_ptr<pinned_block> pin(static_cast<pinned_block*>(&unheld));
}

}  // namespace

void give_back(shared_block& unheld) noexcept {
  auto& returned = static_cast<block&>(unheld);
  if (returned.small_heap && static_cast<heap_pool*>(returned.home)->take_back_small(returned))
      [[likely]]
    return;
  returned.home != nullptr ? returned.home->give_back(returned) : unpin(returned);
}

region* region_of(const shared_block& held) noexcept {
  return static_cast<const block&>(held).area;
}

bool allocation_request::start(const start_context& context) noexcept {
  if (context.stopped()) return refuse(context.stop);
  if (!had_memory([this] { pool = &buffer_pool::for_users(core_of(*loop)); }))
    return refuse(out_of_memory());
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
