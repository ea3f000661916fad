#include "loop/timer_queue.hpp"

#include <utility>

#include "loop/loop_core.hpp"

namespace rdmio::detail {

void timer::start(scheduler& loop, time_point deadline, continuation expired) noexcept {
  stop();
  core_of(loop).timers().add(*this, deadline);
  loop_ = &loop;
  expired_ = expired;
}

void timer::start(scheduler& loop, duration delay, continuation expired) noexcept {
  start(loop, later(core_of(loop).now(), delay), expired);
}

void timer::remove() noexcept { core_of(*loop_).timers().remove(*this); }

timer_queue::~timer_queue() {
  while (root_ != nullptr) remove(*root_);
}

void timer_queue::add(timer& added, time_point deadline) noexcept {
  added.deadline_ = deadline;
  added.sequence_ = next_sequence_++;
  added.first_child_ = nullptr;
  root_ = meld(root_, &added);
}

void timer_queue::remove(timer& removed) noexcept {
  removed.loop_ = nullptr;
  if (&removed == root_) {
    root_ = nullptr;
  } else {
    timer& previous = *removed.previous_;
    (previous.first_child_ == &removed ? previous.first_child_ : previous.next_sibling_) =
        removed.next_sibling_;
    if (removed.next_sibling_ != nullptr) removed.next_sibling_->previous_ = &previous;
  }
  root_ = meld(root_, meld_siblings(removed.first_child_));
}

bool timer_queue::expire(time_point now) {
  const std::uint64_t first_new = next_sequence_;
  bool fired = false;
  while (root_ != nullptr && root_->deadline_ <= now && root_->sequence_ < first_new) {
    timer& due = *root_;
    remove(due);
    due.expired_();
    fired = true;
  }
  return fired;
}

timer* timer_queue::meld(timer* one, timer* other) noexcept {
  if (one == nullptr || other == nullptr) return one != nullptr ? one : other;
  if (std::pair(other->deadline_, other->sequence_) < std::pair(one->deadline_, one->sequence_))
    std::swap(one, other);
  other->previous_ = one;
  other->next_sibling_ = std::exchange(one->first_child_, other);
  if (other->next_sibling_ != nullptr) other->next_sibling_->previous_ = other;
  return one;
}

/// In pairs from the left, then those from the right, which keeps the heap shallow.
timer* timer_queue::meld_siblings(timer* first) noexcept {
  timer* pairs = nullptr;
  while (first != nullptr) {
    timer* const second = first->next_sibling_;
    timer* const rest = second != nullptr ? second->next_sibling_ : nullptr;
    timer* const both = meld(std::exchange(first, rest), second);
    both->next_sibling_ = std::exchange(pairs, both);
  }
  timer* all = nullptr;
  while (pairs != nullptr) all = meld(all, std::exchange(pairs, pairs->next_sibling_));
  return all;
}

}  // namespace rdmio::detail
