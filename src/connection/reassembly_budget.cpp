#include "connection/reassembly_budget.hpp"

namespace rdmio::detail {

class reassembly_budget final : public service {
 public:
  explicit reassembly_budget(loop_core& loop) noexcept : limit_(loop.options().reassembly_budget) {}

  void add(reassembly_claim& claim) {
    waiting_.push_back(claim);
    grant();
  }

  void overdraw(std::size_t size) noexcept { used_ += size; }

  void remove(reassembly_claim& claim) noexcept {
    if (!claim.linked()) used_ -= claim.size_;
    claim.unlink();
    grant();
  }

 private:
  void grant() {
    while (!waiting_.empty() && (used_ == 0 || used_ + waiting_.front().size_ <= limit_)) {
      reassembly_claim& next = waiting_.pop_front();
      used_ += next.size_;
      next.granted_();
    }
  }

  std::size_t limit_;
  std::size_t used_ = 0;
  list<reassembly_claim> waiting_;
};

void reassembly_claim::make(loop_core& loop, std::size_t size, continuation granted) {
  if (budget_ != nullptr) return;
  budget_ = &loop.use<reassembly_budget>();
  size_ = size;
  granted_ = granted;
  budget_->add(*this);
}

void reassembly_claim::seize(loop_core& loop, std::size_t size) {
  if (held()) return;
  drop();
  budget_ = &loop.use<reassembly_budget>();
  size_ = size;
  budget_->overdraw(size);
}

void reassembly_claim::drop() noexcept {
  if (budget_ != nullptr) std::exchange(budget_, nullptr)->remove(*this);
}

}  // namespace rdmio::detail
