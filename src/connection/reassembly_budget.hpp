#pragma once

#include "loop/loop_core.hpp"

namespace rdmio::detail {

class reassembly_budget;

/// A connection's share of its loop's memory for putting large messages together.
/// Claims are granted in the order in which they were made.
class reassembly_claim : public list_hook<reassembly_claim> {
 public:
  reassembly_claim() = default;
  reassembly_claim(const reassembly_claim&) = delete;
  ~reassembly_claim() { drop(); }

  /// Calls `granted` now or later. Does nothing if a claim has been made already.
  void make(loop_core& loop, std::size_t size, continuation granted);
  /// Makes sure that a claim is held, even if that overdraws the budget.
  void seize(loop_core& loop, std::size_t size);
  void drop() noexcept;
  bool held() const noexcept { return budget_ != nullptr && !linked(); }

 private:
  friend reassembly_budget;

  reassembly_budget* budget_ = nullptr;
  std::size_t size_ = 0;
  continuation granted_;
};

}  // namespace rdmio::detail
