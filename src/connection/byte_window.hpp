#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "transport/frame.hpp"

// The upper level of flow control, without any I/O.
//
// A message may start while any of the window is left, even if it overdraws it. So a sender never
// waits for a share of the window that the receiver thinks too small to report, and the unread
// bytes stay below twice the window.

namespace rdmio::detail {

/// A message larger than the window moves only into a pending receive, and so counts as the least.
constexpr std::uint32_t charge_for(std::size_t size, std::size_t window) noexcept {
  return static_cast<std::uint32_t>(size > window ? least_charge : std::max(size, least_charge));
}

class send_window {
 public:
  explicit send_window(std::size_t size) noexcept
      : size_(size), left_(static_cast<std::int64_t>(size)) {}

  std::size_t size() const noexcept { return size_; }
  bool open() const noexcept { return left_ > 0; }
  void spend(std::size_t charge) noexcept { left_ -= static_cast<std::int64_t>(charge); }

  /// The peer has released `total` since the start. False if that cannot be.
  bool update(std::uint64_t total) noexcept {
    const auto outstanding = static_cast<std::uint64_t>(static_cast<std::int64_t>(size_) - left_);
    if (total < released_ || total - released_ > outstanding) return false;
    left_ += static_cast<std::int64_t>(total - released_);
    released_ = total;
    return true;
  }

 private:
  std::size_t size_;
  std::int64_t left_;
  std::uint64_t released_ = 0;
};

class receive_window {
 public:
  explicit receive_window(std::size_t size) noexcept
      : size_(size), left_(static_cast<std::int64_t>(size)) {}

  std::size_t size() const noexcept { return size_; }

  /// False if the peer had no right to start a message.
  bool admit(std::size_t charge) noexcept {
    if (left_ <= 0) return false;
    left_ -= static_cast<std::int64_t>(charge);
    return true;
  }

  /// Returns whether the peer should now be told.
  bool release(std::size_t charge) noexcept {
    unreported_ += charge;
    return unreported_ >= size_ / 4;
  }

  /// The total to tell it.
  std::uint64_t report() noexcept {
    left_ += static_cast<std::int64_t>(unreported_);
    released_ += unreported_;
    unreported_ = 0;
    return released_;
  }

 private:
  std::size_t size_;
  std::int64_t left_;
  std::size_t unreported_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace rdmio::detail
