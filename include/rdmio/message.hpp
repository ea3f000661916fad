#pragma once

#include <rdmio/detail/language.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace rdmio {

class memory_view;
class message;

namespace detail {

class receive_lane;
class receiver;

/// A pooled buffer, as far as its holders know it. The messages of one packet share one.
struct shared_block {
  std::atomic<std::uint32_t> holders = 0;
};

/// Moves a message that nobody will look at again, and so need not be emptied.
struct taken_from {
  message& source;
};

/// Makes a message that is either filled or destroyed, and so need not be empty.
struct unfilled {};

void give_back(shared_block& unheld) noexcept;

inline void release(shared_block& held) noexcept {
  // A sole holder has nobody to race with, and saves the locked instruction.
  if (held.holders.load(std::memory_order_acquire) == 1 ||
      held.holders.fetch_sub(1, std::memory_order_acq_rel) == 1)
    give_back(held);
}

/// Owns one share of a block, or nothing.
class block_share {
 public:
  block_share() = default;
  /// Adds a holder to a block that has one.
  explicit block_share(shared_block* held) noexcept : held_(held) {
    if (held_ != nullptr) held_->holders.fetch_add(1, std::memory_order_relaxed);
  }
  /// Takes over the caller's share.
  static block_share adopt(shared_block* held) noexcept {
    block_share made;
    made.held_ = held;
    return made;
  }

  block_share(const block_share& other) noexcept : block_share(other.held_) {}
  block_share(block_share&& other) noexcept : held_(std::exchange(other.held_, nullptr)) {}
  block_share& operator=(block_share other) noexcept {
    std::swap(held_, other.held_);
    return *this;
  }
  ~block_share() {
    if (held_ != nullptr) release(*held_);
  }

 private:
  shared_block* held_ = nullptr;
};

}  // namespace detail

/// Owns the bytes of one received message, which start on an 8-byte boundary.
///
/// Keep it as long as you like: it holds back no connection. It may be moved to any thread and
/// destroyed there, even after its loop.
class message {
 public:
  message() noexcept : data_(nullptr), size_(0) {}
  message(message&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)),
        block_(std::exchange(other.block_, nullptr)) {}
  explicit message(detail::unfilled /*tag*/) noexcept {}
  explicit message(detail::taken_from other) noexcept
      : data_(other.source.data_),
        size_(other.source.size_),
        block_(std::exchange(other.source.block_, nullptr)) {}
  message& operator=(message&& other) noexcept {
    message taken(std::move(other));
    std::swap(block_, taken.block_);
    std::swap(data_, taken.data_);
    std::swap(size_, taken.size_);
    return *this;
  }
  ~message() {
    if (block_ != nullptr) detail::release(*block_);
  }

  std::span<const std::byte> bytes() const noexcept { return {data_, size_}; }
  std::string_view text() const noexcept { return {reinterpret_cast<const char*>(data_), size_}; }
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }

 private:
  friend detail::receive_lane;
  friend detail::receiver;
  friend memory_view;

  /// Takes over a share of `holder`. It must be empty.
  void hold(detail::shared_block* holder, const std::byte* data, std::uint32_t size) noexcept {
    data_ = data;
    size_ = size;
    block_ = holder;
  }

  // No two neighbours are alike, or a move would load both at once and stall on their stores.
  const std::byte* data_;
  std::uint32_t size_;
  detail::shared_block* block_ = nullptr;
};

}  // namespace rdmio
