#pragma once

#include <bit>
#include <cassert>
#include <cstddef>
#include <utility>
#include <vector>

namespace rdmio::detail {

/// A first-in, first-out queue that has all its memory from the start.
template <class T>
class fixed_queue {
 public:
  fixed_queue() = default;
  explicit fixed_queue(std::size_t least_capacity) : slots_(std::bit_ceil(least_capacity)) {}

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  /// From the oldest.
  T& operator[](std::size_t index) noexcept {
    return slots_[(head_ + index) & (slots_.size() - 1)];
  }

  void push(T added) noexcept {
    assert(size_ < slots_.size());
    (*this)[size_++] = std::move(added);
  }

  T pop() noexcept {
    assert(size_ > 0);
    T oldest = std::move((*this)[0]);
    ++head_;
    --size_;
    return oldest;
  }

 private:
  std::vector<T> slots_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
};

}  // namespace rdmio::detail
