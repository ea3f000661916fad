#include "loop/frame_reserve.hpp"

#include <bit>

namespace rdmio::detail {

std::uint64_t frame_reserve::bits_for(std::size_t size) noexcept {
  return ~std::uint64_t{0} >> (slot_count - (size + slot_size - 1) / slot_size);
}

void* frame_reserve::take(std::size_t size) noexcept {
  if (size > sizeof slots) return nullptr;
  std::uint64_t used = in_use;
  for (std::size_t first = 0; first * slot_size + size <= sizeof slots; ++first) {
    const std::uint64_t wanted = bits_for(size) << first;
    while ((used & wanted) == 0) {
      if (in_use.compare_exchange_weak(used, used | wanted)) return &slots[first * slot_size];
    }
  }
  return nullptr;
}

void frame_reserve::give_back(void* memory, std::size_t size) noexcept {
  const auto offset = static_cast<std::size_t>(static_cast<std::byte*>(memory) - slots.data());
  in_use &= ~(bits_for(size) << offset / slot_size);
}

bool frame_reserve::is_low() noexcept {
  return std::popcount(in_use.load()) >= int{slot_count / 2};
}

}  // namespace rdmio::detail
