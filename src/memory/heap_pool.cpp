#include "memory/heap_pool.hpp"

#include <malloc.h>

#include <algorithm>
#include <new>
#include <span>

#include "base/bytes.hpp"
#include "base/sanitizer.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t lending_cap = 8 * mebibyte;

constexpr std::ptrdiff_t most_small_bytes = 16 * mebibyte;
constexpr std::ptrdiff_t most_large_bytes = 256 * mebibyte;
/// A pool this small is not worth waking the loop for.
constexpr std::size_t never_trimmed = mebibyte;
/// The allocator is asked to give pages back once the pool has shrunk by this much.
constexpr std::size_t worth_returning = 4 * mebibyte;
constexpr auto trim_interval = std::chrono::seconds(1);

constexpr std::size_t header_size = round_up(sizeof(block), 16);

}  // namespace

class heap_pool::holder final : public service {
 public:
  explicit holder(loop_core& loop) : pool(std::make_unique<heap_pool>(loop).release()) {}

  pool_ptr<heap_pool> pool;
};

heap_pool& heap_pool::of(loop_core& loop) { return *loop.use<holder>().pool; }

heap_pool::heap_pool(loop_core& loop)
    : block_pool(loop, lending_cap),
      loop_(loop),
      small_room_(under_sanitizer() ? 0 : most_small_bytes),
      large_room_(under_sanitizer() ? 0 : most_large_bytes) {}

block_ptr heap_pool::take_slowly(std::uint8_t size_class) noexcept {
  collect();
  for (free_lists* kept : {&free_, &stale_}) {
    if ((*kept)[size_class] != nullptr) return hand_out(pop(*kept, size_class));
  }
  const std::size_t size = header_size + capacity_of(size_class);
  void* memory = ::operator new(size, std::nothrow);
  if (memory == nullptr) {
    free_all(free_);
    free_all(stale_);
    memory = ::operator new(size, std::nothrow);
  }
  if (memory == nullptr) return nullptr;
  block& made = *new (memory) block;
  made.size_class = size_class;
  made.small_heap = size_class < first_large_class && !under_sanitizer();
  made.data = static_cast<std::byte*>(memory) + header_size;
  made.home = this;
  bytes_ += capacity_of(size_class);
  peak_ = std::max(peak_, bytes_);
  // Faulting in a large message by small pages costs more than receiving it.
  prefer_huge_pages({made.data, capacity_of(size_class)});
  trim_later();
  return hand_out(made);
}

block_ptr heap_pool::take_from_batch(std::size_t size, std::size_t batch) noexcept {
  if (free_[size_class_for(size)] == nullptr && small_room_ > 0) {
    std::array<block_ptr, 128> made;
    for (block_ptr& each : std::span(made).first(std::min(batch, made.size()))) each = take(size);
  }
  return take(size);
}

void heap_pool::recycle(block& returned) noexcept {
  std::ptrdiff_t& room = room_for(returned.size_class);
  if (room <= 0) [[unlikely]]
    return destroy(returned);
  room -= static_cast<std::ptrdiff_t>(capacity_of(returned));
  push(returned);
}

void heap_pool::destroy(block& unused) noexcept {
  bytes_ -= capacity_of(unused);
  ::operator delete(&unused);
}

void heap_pool::free_unused() noexcept {
  trim_timer_.stop();
  if (spare_ != nullptr) {
    count_return();
    destroy(*std::exchange(spare_, nullptr));
  }
  free_all(free_);
  free_all(stale_);
}

void heap_pool::free_all(free_lists& unused) noexcept {
  for (std::uint8_t size_class = 0; size_class < size_class_count; ++size_class) {
    while (unused[size_class] != nullptr) destroy(pop(unused, size_class));
  }
}

void heap_pool::trim_later() noexcept {
  if (bytes_ > never_trimmed && !trim_timer_.running())
    trim_timer_.start(loop_, trim_interval, continuation::to<&heap_pool::trim>(this));
}

void heap_pool::trim() noexcept {
  collect();
  free_all(stale_);
  stale_.swap(free_);
  // By itself glibc gives back only what lies at the top of its heap.
  if (peak_ - bytes_ >= worth_returning) {
    ::malloc_trim(0);
    peak_ = bytes_;
  }
  trim_later();
}

}  // namespace rdmio::detail
