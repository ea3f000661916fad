#pragma once

#include "loop/loop_core.hpp"

namespace rdmio::detail {

class window_budget;

/// A connection's share of its loop's `receive_budget`: how wide its receive window may be.
///
/// A loop's first few connections have their whole window from the start. The others start narrow,
/// and their peers ask for more while they need it.
class window_claim : public list_hook<window_claim> {
 public:
  /// Every connection may have this much, whatever the budget.
  static constexpr std::size_t assured_window = std::size_t{64} << 10;

  /// A window that stays as it is, and is not counted.
  explicit window_claim(std::size_t fixed) noexcept : window_(fixed), widest_(fixed) {}
  window_claim(loop_core& loop, std::size_t widest);
  /// Only a claim that does not wait may be moved.
  window_claim(window_claim&& other) noexcept;
  ~window_claim() { drop(); }

  std::size_t window() const noexcept { return window_; }
  std::size_t widest() const noexcept { return widest_; }

  /// Calls `granted`, now or later, once `window()` is at least `wanted`. It takes the place of an
  /// earlier call that still waits, as `stop_waiting` ends one.
  void widen(std::size_t wanted, continuation granted) noexcept;
  std::size_t wanted() const noexcept { return wanted_; }
  void stop_waiting() noexcept { unlink(); }
  /// Gives back what is beyond `needed`.
  void narrow(std::size_t needed) noexcept;
  void drop() noexcept;

 private:
  friend window_budget;

  window_budget* budget_ = nullptr;
  std::size_t window_;
  std::size_t widest_;
  std::size_t wanted_ = 0;
  continuation granted_{};
};

}  // namespace rdmio::detail
