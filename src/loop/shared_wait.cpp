#include <rdmio/detail/shared_wait.hpp>

namespace rdmio::detail {

void wait_lines::serve() noexcept {
  // Serving one line may open the other.
  for (bool served = true; std::exchange(served, false);) {
    for (list<shared_wait>& line : lines_) {
      for (; !line.empty() && line.front().attempt(); served = true) line.pop_front().wake();
    }
  }
}

bool shared_wait::start(const start_context& context) noexcept {
  if (context.stopped()) {
    failure_ = context.stop;
    return true;
  }
  loop_ = context.loop;
  const std::scoped_lock lock(state_->mutex_);
  if (!state_->anyone_waits(line_) && attempt()) {
    state_->serve();
    return true;
  }
  remote_wake_.bind(*loop_, continuation::to<&shared_wait::make_ready>(this));
  state_->lines_[line_].push_back(*this);
  return false;
}

void shared_wait::wake() noexcept {
  scheduler::current() == loop_ ? make_ready() : remote_wake_.request();
}

void shared_wait::cancel(errc why) noexcept {
  if (loop_ == nullptr) return;
  state_->update([&] {
    if (!line_hook::linked()) return;
    line_hook::unlink();
    failure_ = why;
    make_ready();
  });
}

void shared_wait::leave() noexcept {
  if (loop_ == nullptr) return;
  state_->update([this] {
    if (!line_hook::linked() && !failure_) give_back();
    line_hook::unlink();
  });
}

}  // namespace rdmio::detail
