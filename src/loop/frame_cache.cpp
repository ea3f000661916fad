#include "loop/frame_cache.hpp"

#include <new>

#include "loop/frame_reserve.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {

void* recycled::operator new(std::size_t size) {
  size = frame_cache::rounded(size);
  void* const cached = running_loop != nullptr ? running_loop->frames().take(size) : nullptr;
  if (cached != nullptr) [[likely]]
    return cached;
  if (void* const fresh = ::operator new(size, std::nothrow)) return fresh;
  if (void* const reserved = frame_reserve::take(size)) return reserved;
  throw std::bad_alloc();
}

void recycled::operator delete(void* memory, std::size_t size) noexcept {
  if (frame_reserve::holds(memory)) [[unlikely]]
    return frame_reserve::give_back(memory, size);
  if (running_loop == nullptr || !running_loop->frames().keep(memory, frame_cache::rounded(size))) {
    ::operator delete(memory);
  }
}

frame_cache::~frame_cache() {
  for (std::size_t size = step; size <= largest; size += step) {
    while (void* const memory = take(size)) ::operator delete(memory);
  }
}

void* frame_cache::take(std::size_t size) noexcept {
  if (size > largest) return nullptr;
  piece* const taken = free_[size / step];
  if (taken == nullptr) return nullptr;
  free_[size / step] = taken->next;
  room_ += size;
  return taken;
}

bool frame_cache::keep(void* memory, std::size_t size) noexcept {
  if (size > largest || size > room_) return false;
  free_[size / step] = new (memory) piece{free_[size / step]};
  room_ -= size;
  return true;
}

}  // namespace rdmio::detail
