#include "loop/frame_cache.hpp"

#include <new>

#include "base/sanitizer.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {

void* recycled::operator new(std::size_t size) {
  size = frame_cache::rounded(size);
  void* const cached = running_loop != nullptr ? running_loop->frames().take(size) : nullptr;
  return cached != nullptr ? cached : ::operator new(size);
}

void recycled::operator delete(void* memory, std::size_t size) noexcept {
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
  mark_usable(taken, size);
  free_[size / step] = taken->next;
  bytes_ -= size;
  return taken;
}

bool frame_cache::keep(void* memory, std::size_t size) noexcept {
  if (size > largest || bytes_ + size > most_bytes) return false;
  free_[size / step] = new (memory) piece{free_[size / step]};
  bytes_ += size;
  mark_unusable(static_cast<std::byte*>(memory) + sizeof(piece), size - sizeof(piece));
  return true;
}

}  // namespace rdmio::detail
