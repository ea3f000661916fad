#include "memory/heap_pool.hpp"

#include <new>

#include "base/bytes.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t lending_cap = 8 * mebibyte;

constexpr std::size_t most_large_bytes = 256 * mebibyte;
constexpr auto trim_interval = std::chrono::seconds(1);

constexpr std::size_t header_size = round_up(sizeof(block), 16);

}  // namespace

void give_back(shared_block& unheld) noexcept {
  auto& returned = static_cast<block&>(unheld);
  if (returned.small_heap && static_cast<heap_pool*>(returned.home)->take_back_small(returned))
      [[likely]]
    return;
  returned.home->give_back(returned);
}

class heap_pool::holder final : public service {
 public:
  explicit holder(loop_core& loop) : pool(std::make_unique<heap_pool>(loop).release()) {}

  pool_ptr<heap_pool> pool;
};

heap_pool& heap_pool::of(loop_core& loop) { return *loop.use<holder>().pool; }

heap_pool::heap_pool(loop_core& loop) noexcept : block_pool(loop, lending_cap), loop_(loop) {}

block_ptr heap_pool::take_slowly(std::uint8_t size_class) noexcept {
  collect();
  block* taken = nullptr;
  if (free_[size_class] != nullptr) {
    taken = &pop(size_class);
  } else {
    void* const memory = ::operator new(header_size + capacity_of(size_class), std::nothrow);
    if (memory == nullptr) return nullptr;
    taken = new (memory) block;
    taken->size_class = size_class;
    taken->small_heap = size_class < first_large_class;
    taken->data = static_cast<std::byte*>(memory) + header_size;
    taken->home = this;
    bytes_ += capacity_of(size_class);
    // Faulting in a large message by small pages costs more than receiving it.
    prefer_huge_pages({taken->data, capacity_of(size_class)});
  }
  if (size_class >= first_large_class) {
    ++large_in_use_;
    large_wanted_ = true;
    if (!trim_timer_.running())
      trim_timer_.start(loop_, trim_interval, continuation::to<&heap_pool::trim>(this));
  }
  return hand_out(*taken);
}

void heap_pool::recycle(block& returned) noexcept {
  const bool large = returned.size_class >= first_large_class;
  if (large) --large_in_use_;
  std::size_t& cached = cached_bytes(returned.size_class);
  if (cached >= (large ? most_large_bytes : most_small_bytes)) [[unlikely]]
    return destroy(returned);
  cached += capacity_of(returned);
  push(returned);
}

void heap_pool::destroy(block& unused) noexcept {
  bytes_ -= capacity_of(unused);
  ::operator delete(&unused);
}

void heap_pool::free_unused() noexcept {
  trim_timer_.stop();
  free_from(0);
}

void heap_pool::free_from(std::uint8_t first_class) noexcept {
  for (std::uint8_t size_class = first_class; size_class < size_class_count; ++size_class) {
    while (free_[size_class] != nullptr) destroy(pop(size_class));
  }
}

void heap_pool::trim() noexcept {
  collect();
  if (!std::exchange(large_wanted_, false)) free_from(first_large_class);
  if (large_in_use_ > 0 || large_bytes_ > 0) {
    trim_timer_.start(loop_, trim_interval, continuation::to<&heap_pool::trim>(this));
  }
}

}  // namespace rdmio::detail
