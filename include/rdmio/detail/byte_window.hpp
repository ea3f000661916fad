#pragma once

#include <rdmio/detail/language.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

// The upper level of flow control, without any I/O.
//
// A message may start while any of the window is left, even if it overdraws it. So a sender never
// waits for a share of the window that the receiver thinks too small to report, and the unread
// bytes stay within twice the window. An offer may also start when exactly none is left, so that
// two messages of the window's size can overlap.

namespace rdmio::detail {

/// Queueing a message costs memory even if it is empty.
inline constexpr std::size_t least_charge = 64;

/// A message that was announced moves only into a pending receive, and so counts as the least.
constexpr std::uint32_t message_charge(std::size_t size, bool announced = false) noexcept {
  return static_cast<std::uint32_t>(announced ? least_charge : std::max(size, least_charge));
}

class send_window {
 public:
  constexpr explicit send_window(std::size_t size) noexcept
      : size_(size), left_(static_cast<std::int64_t>(size)) {}

  std::size_t size() const noexcept { return size_; }
  bool open() const noexcept { return left_ > 0; }
  bool takes_offer() const noexcept { return left_ >= 0; }
  void spend(std::size_t charge) noexcept { left_ -= static_cast<std::int64_t>(charge); }

  /// Spends it unless that would overdraw the window.
  RDMIO_INLINE bool try_spend(std::size_t charge) noexcept {
    spend(charge);
    if (left_ >= 0) [[likely]]
      return true;
    refund(charge);
    return false;
  }

  void resize(std::size_t size) noexcept {
    left_ += static_cast<std::int64_t>(size - std::exchange(size_, size));
  }

  /// The peer has released `total` since the start. False if that cannot be.
  bool update(std::uint64_t total) noexcept {
    const auto outstanding = static_cast<std::uint64_t>(static_cast<std::int64_t>(size_) - left_);
    if (total < released_ || total - released_ > outstanding) return false;
    left_ += static_cast<std::int64_t>(total - released_);
    released_ = total;
    return true;
  }

 private:
  /// Not inlined, so that `try_spend` need not keep the old value.
  [[gnu::noinline]] void refund(std::size_t charge) noexcept {
    left_ += static_cast<std::int64_t>(charge);
  }

  std::size_t size_;
  std::int64_t left_;
  std::uint64_t released_ = 0;
};

class receive_window {
 public:
  constexpr explicit receive_window(std::size_t size) noexcept
      : size_(size), left_(static_cast<std::int64_t>(size)), until_report_(quarter()) {}

  std::size_t size() const noexcept { return size_; }

  /// The charge of the messages that have not been released.
  std::size_t unread() const noexcept {
    return size_ - static_cast<std::size_t>(left_ + quarter() - until_report_);
  }

  /// A report may be due afterwards.
  void resize(std::size_t size) noexcept {
    until_report_ -= quarter();
    left_ += static_cast<std::int64_t>(size - std::exchange(size_, size));
    until_report_ += quarter();
  }

  /// False if the peer had no right to start a message.
  bool admit(std::size_t charge, bool is_offer = false) noexcept {
    if (left_ < (is_offer ? 0 : 1)) return false;
    left_ -= static_cast<std::int64_t>(charge);
    return true;
  }

  /// Messages may start while this is above their charges so far. Then `admit_all`.
  std::int64_t left() const noexcept { return left_; }
  void admit_all(std::int64_t now_left) noexcept { left_ = now_left; }

  /// Returns `report_is_due()`.
  bool release(std::size_t charge) noexcept {
    until_report_ -= static_cast<std::int64_t>(charge);
    return report_is_due();
  }
  /// Whether a message may start, and releasing it would make no report due.
  bool passes_quietly(std::size_t charge) const noexcept {
    return left_ > 0 && until_report_ >= static_cast<std::int64_t>(charge);
  }
  /// Admits a message that is sure to have the right, and releases it at once.
  bool pass(std::size_t charge) noexcept {
    left_ -= static_cast<std::int64_t>(charge);
    return release(charge);
  }
  bool report_is_due() const noexcept { return until_report_ < 0; }

  /// The total to tell the peer.
  std::uint64_t report() noexcept {
    const std::int64_t unreported = quarter() - std::exchange(until_report_, quarter());
    left_ += unreported;
    released_ += static_cast<std::uint64_t>(unreported);
    return released_;
  }

 private:
  /// Less one, since a sign is the cheapest thing to test.
  constexpr std::int64_t quarter() const noexcept {
    return static_cast<std::int64_t>(size_ / 4) - 1;
  }

  std::size_t size_;
  std::int64_t left_;
  std::int64_t until_report_;
  std::uint64_t released_ = 0;
};

}  // namespace rdmio::detail
