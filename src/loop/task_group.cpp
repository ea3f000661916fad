#include <rdmio/task_group.hpp>

#include "loop/loop_core.hpp"
#include "loop/spawned_task.hpp"

namespace rdmio {
namespace detail {

scheduler* join_operation::home() const noexcept { return &group_->loop_; }

bool join_operation::start(const start_context& context) noexcept {
  if (context.stopped()) group_->stop(context.stop);
  if (group_->size_ > 0) {
    group_->joiners_.push_back(*this);
    return false;
  }
  thrown_ = std::exchange(std::exchange(group_, nullptr)->thrown_, nullptr);
  return true;
}

void join_operation::cancel(errc why) noexcept {
  if (group_ != nullptr) group_->stop(why);
}

void join_operation::finish() const {
  if (thrown_) std::rethrow_exception(thrown_);
}

}  // namespace detail

using detail::spawned_task;

task_group::~task_group() {
  if (detail::core_of(loop_).inherited()) return;
  while (!tasks_.empty()) {
    std::unique_ptr<spawned_task> unfinished(static_cast<spawned_task*>(&tasks_.pop_front()));
    // The task that is destroying its own group cannot be destroyed under itself.
    if (loop_.running().root != unfinished.get()) continue;
    unfinished->leave_group();
    unfinished->request_stop(errc::cancelled);
    loop_.adopt(std::move(unfinished));
  }
  release_joiners();
  if (thrown_) loop_.report(std::move(thrown_));
}

void task_group::spawn_task(task<> work, bool at_once) {
  auto& added = *std::make_unique<spawned_task>(loop_, std::move(work), this, stop_).release();
  tasks_.push_back(added);
  ++size_;
  if (at_once) added.start_now();
}

void task_group::stop(errc why) noexcept {
  if (stop_requested()) return;
  stop_ = why;
  for (auto* member = tasks_.first(); member != nullptr; member = tasks_.after(*member)) {
    static_cast<spawned_task*>(member)->request_stop(why);
  }
}

void task_group::task_finished(std::exception_ptr thrown) noexcept {
  if (thrown) {
    if (!thrown_) thrown_ = std::move(thrown);
    request_stop();
  }
  if (--size_ == 0) release_joiners();
}

void task_group::release_joiners() noexcept {
  while (!joiners_.empty()) {
    auto& joiner = joiners_.pop_front();
    joiner.group_ = nullptr;
    joiner.thrown_ = std::exchange(thrown_, nullptr);
    loop_.make_ready(joiner);
  }
}

}  // namespace rdmio
