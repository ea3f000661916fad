// What <rdmio/memory.hpp> declares.

#include <rdmio/memory.hpp>

#include <stdexcept>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "memory/buffer_pool.hpp"
#include "memory/heap_pool.hpp"
#include "memory/pin_cache.hpp"
#include "memory/pinned_block.hpp"

namespace rdmio {
namespace detail {
namespace {

[[gnu::noinline]] void unpin(block& unheld) noexcept {
  const std::unique_ptr<pinned_block> pin(static_cast<pinned_block*>(&unheld));
}

[[gnu::noinline]] void give_back_slowly(block& returned) noexcept {
  returned.home != nullptr ? returned.home->give_back(returned) : unpin(returned);
}

}  // namespace

void give_back(shared_block& unheld) noexcept {
  auto& returned = static_cast<block&>(unheld);
  // First, since the compiler keeps registers across this as it would across a call.
  const loop_core* running = running_loop;
  asm volatile("" : "+r"(running) : : "memory");
  if (!returned.small_heap ||
      !static_cast<heap_pool*>(returned.home)->take_back_small(returned, running)) [[unlikely]]
    give_back_slowly(returned);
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

}  // namespace rdmio
