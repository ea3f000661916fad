#pragma once

#include "loop/loop_core.hpp"

namespace rdmio::detail {

class reassembly_budget;

/// A connection's share of its loop's memory for putting large messages together.
/// Claims are granted in the order in which they were made.
///
/// A sender may stop half way and stay so. So only half of the budget is given for good. The rest
/// is provisional: it is recalled from a message that has stalled while others wait.
class reassembly_claim : public list_hook<reassembly_claim> {
 public:
  reassembly_claim(loop_core& loop, continuation granted, continuation recalled);
  reassembly_claim(const reassembly_claim&) = delete;
  ~reassembly_claim() { drop(); }

  /// Calls `granted` now or later. A claim that waits or is provisional may be dropped with a call
  /// of `recalled`. Does nothing if a claim has been made already.
  void make(std::size_t size) noexcept;
  /// Holds it for good if there is room for that now, and else not at all. Calls nothing.
  void try_to_make_firm(std::size_t size) noexcept;
  /// Makes sure that a claim is held for good, even if that overdraws the budget.
  void seize(std::size_t size) noexcept;
  /// Holds what `other` has held, in its place. Calls nothing.
  void take_over(reassembly_claim& other) noexcept;
  void drop() noexcept;
  void note_progress(std::size_t bytes) noexcept { progress_ += bytes; }

  bool held() const noexcept { return state_ >= state::provisional; }
  bool firm() const noexcept { return state_ == state::firm; }

 private:
  friend reassembly_budget;
  enum class state : std::uint8_t { none, waiting, provisional, firm };

  reassembly_budget& budget_;
  continuation granted_;
  continuation recalled_;
  std::size_t size_ = 0;
  /// Bytes since it was last found to be moving, and the checks since then.
  std::size_t progress_ = 0;
  int stalled_checks_ = 0;
  /// It doubles with each recall, so that a slow or distant sender gets through in the end.
  int patience_;
  state state_ = state::none;
};

}  // namespace rdmio::detail
