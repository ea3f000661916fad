#include "connection/eager/reassembly_budget.hpp"

#include <algorithm>

namespace rdmio::detail {
namespace {

constexpr duration stall_check_interval = std::chrono::milliseconds(100);
/// A message has stalled if less than this has come in so many checks.
constexpr std::size_t least_progress = std::size_t{64} << 10;
constexpr int first_patience = 3;
constexpr int most_patience = 24;

}  // namespace

class reassembly_budget final : public service {
  using state = reassembly_claim::state;

 public:
  explicit reassembly_budget(loop_core& loop) noexcept
      : loop_(loop), limit_(loop.options().reassembly_budget) {}

  void add(reassembly_claim& claim) noexcept {
    claim.state_ = state::waiting;
    waiting_.push_back(claim);
    grant();
  }

  void reserve(reassembly_claim& claim) noexcept {
    if (waiting_.empty() && may_be_firm(claim)) hold(claim, state::firm);
  }

  void hold(reassembly_claim& claim, state how) noexcept {
    claim.state_ = how;
    claim.progress_ = 0;
    claim.stalled_checks_ = 0;
    used_ += claim.size_;
    if (how == state::provisional) {
      provisional_.push_back(claim);
    } else {
      firm_ += claim.size_;
    }
  }

  void remove(reassembly_claim& claim) noexcept {
    if (claim.held()) used_ -= claim.size_;
    if (claim.state_ == state::firm) firm_ -= claim.size_;
    claim.state_ = state::none;
    claim.unlink();
  }

  void grant() noexcept {
    while (!waiting_.empty() && (fits(waiting_.front()) || provisional_.empty())) {
      reassembly_claim& next = waiting_.pop_front();
      hold(next, may_be_firm(next) ? state::firm : state::provisional);
      next.granted_();
    }
    if (!waiting_.empty() && !check_timer_.running()) {
      check_timer_.start(loop_, stall_check_interval,
                         continuation::to<&reassembly_budget::recall_stalled>(this));
    }
  }

 private:
  bool fits(const reassembly_claim& claim) const noexcept { return used_ + claim.size_ <= limit_; }

  bool may_be_firm(const reassembly_claim& claim) const noexcept {
    return fits(claim) && firm_ + claim.size_ <= limit_ / 2;
  }

  void recall_stalled() noexcept {
    if (waiting_.empty()) return;
    list<reassembly_claim> recalled;
    for (reassembly_claim* next = provisional_.first(); next != nullptr;) {
      reassembly_claim& each = *std::exchange(next, provisional_.after(*next));
      if (each.progress_ >= least_progress) {
        each.progress_ = 0;
        each.stalled_checks_ = 0;
      } else if (++each.stalled_checks_ >= each.patience_) {
        each.patience_ = std::min(2 * each.patience_, most_patience);
        recalled.steal(each);
      }
    }
    // Those in line may have stopped too, and each would be waited for in turn. The ones that live
    // soon ask again.
    if (!recalled.empty()) recalled.append(waiting_);
    while (!recalled.empty()) {
      reassembly_claim& each = recalled.front();
      remove(each);
      each.recalled_();
    }
    grant();
  }

  loop_core& loop_;
  std::size_t limit_;
  std::size_t used_ = 0;
  std::size_t firm_ = 0;
  list<reassembly_claim> waiting_;
  list<reassembly_claim> provisional_;
  timer check_timer_;
};

reassembly_claim::reassembly_claim(loop_core& loop, continuation granted, continuation recalled)
    : budget_(loop.use<reassembly_budget>()),
      granted_(granted),
      recalled_(recalled),
      patience_(first_patience) {}

void reassembly_claim::make(std::size_t size) noexcept {
  if (state_ != state::none) return;
  size_ = size;
  budget_.add(*this);
}

void reassembly_claim::try_to_make_firm(std::size_t size) noexcept {
  drop();
  size_ = size;
  budget_.reserve(*this);
}

void reassembly_claim::seize(std::size_t size) noexcept {
  budget_.remove(*this);
  size_ = size;
  budget_.hold(*this, state::firm);
  budget_.grant();
}

void reassembly_claim::take_over(reassembly_claim& other) noexcept {
  if (!other.held()) return;
  const state how = other.state_;
  size_ = other.size_;
  budget_.remove(other);
  budget_.hold(*this, how);
}

void reassembly_claim::drop() noexcept {
  if (state_ == state::none) return;
  budget_.remove(*this);
  budget_.grant();
}

}  // namespace rdmio::detail
