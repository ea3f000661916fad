#include "connection/eager/window_budget.hpp"

#include <algorithm>

namespace rdmio::detail {

class window_budget final : public service {
 public:
  explicit window_budget(loop_core& loop) noexcept : limit_(loop.options().receive_budget) {}

  void open(window_claim& claim) noexcept {
    if (used_ == 0 || used_ + cost_of(claim.widest_) <= limit_ / 4) resize(claim, claim.widest_);
  }

  void add(window_claim& claim) noexcept {
    if (!try_to_grant(claim)) waiting_.push_back(claim);
  }

  void narrow(window_claim& claim, std::size_t window) noexcept {
    resize(claim, window);
    // One that does not fit is passed over, since it may want far more than those behind it.
    list<window_claim> unvisited;
    unvisited.append(waiting_);
    while (!unvisited.empty()) add(unvisited.pop_front());
  }

 private:
  /// A message may start on the last byte of a window, and be as large as all of it.
  static std::size_t cost_of(std::size_t window) noexcept {
    return window > window_claim::assured_window ? 2 * window : 0;
  }

  void resize(window_claim& claim, std::size_t window) noexcept {
    used_ += cost_of(window) - cost_of(std::exchange(claim.window_, window));
  }

  bool try_to_grant(window_claim& claim) noexcept {
    if (claim.wanted_ > claim.window_) {
      const std::size_t others = used_ - cost_of(claim.window_);
      if (others > 0 && others + cost_of(claim.wanted_) > limit_) return false;
      resize(claim, claim.wanted_);
    }
    claim.granted_();
    return true;
  }

  std::size_t limit_;
  std::size_t used_ = 0;
  list<window_claim> waiting_;
};

window_claim::window_claim(loop_core& loop, std::size_t widest)
    : budget_(&loop.use<window_budget>()),
      window_(std::min(widest, assured_window)),
      widest_(widest) {
  budget_->open(*this);
}

window_claim::window_claim(window_claim&& other) noexcept
    : budget_(std::exchange(other.budget_, nullptr)),
      window_(other.window_),
      widest_(other.widest_) {}

void window_claim::widen(std::size_t wanted, continuation granted) noexcept {
  stop_waiting();
  wanted_ = wanted;
  granted_ = granted;
  if (budget_ != nullptr) budget_->add(*this);
}

void window_claim::narrow(std::size_t needed) noexcept {
  if (budget_ != nullptr && needed < window_) budget_->narrow(*this, needed);
}

void window_claim::drop() noexcept {
  stop_waiting();
  narrow(0);
  budget_ = nullptr;
}

}  // namespace rdmio::detail
