#include "loop/timer_queue.hpp"

#include "loop/loop_core.hpp"

namespace rdmio::detail {

void timer::start(scheduler& loop, time_point deadline, continuation expired) {
  stop();
  core_of(loop).timers().add(*this, deadline);
  loop_ = &loop;
  expired_ = expired;
}

void timer::start(scheduler& loop, duration delay, continuation expired) {
  start(loop, later(core_of(loop).now(), delay), expired);
}

void timer::remove() noexcept { core_of(*loop_).timers().remove(*this); }

timer_queue::~timer_queue() {
  for (const entry& left : heap_) left.owner->loop_ = nullptr;
}

void timer_queue::add(timer& added, time_point deadline) {
  heap_.push_back({deadline, next_sequence_++, &added});
  settle(heap_.back(), heap_.size() - 1);
}

void timer_queue::remove(timer& removed) noexcept {
  removed.loop_ = nullptr;
  const entry last = heap_.back();
  heap_.pop_back();
  if (last.owner != &removed) settle(last, removed.position_);
}

bool timer_queue::expire(time_point now) {
  const std::uint64_t first_new = next_sequence_;
  bool fired = false;
  while (next_deadline() <= now && !heap_.empty() && heap_.front().sequence < first_new) {
    timer& due = *heap_.front().owner;
    remove(due);
    due.expired_();
    fired = true;
  }
  return fired;
}

void timer_queue::settle(entry moved, std::size_t position) noexcept {
  while (position > 0 && moved.before(heap_[(position - 1) / 2])) {
    place(heap_[(position - 1) / 2], position);
    position = (position - 1) / 2;
  }
  for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1].before(heap_[child])) ++child;
    if (!heap_[child].before(moved)) break;
    place(heap_[child], position);
    position = child;
  }
  place(moved, position);
}

void timer_queue::place(const entry& placed, std::size_t position) noexcept {
  heap_[position] = placed;
  placed.owner->position_ = position;
}

}  // namespace rdmio::detail
