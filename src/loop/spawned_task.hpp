#pragma once

#include <rdmio/task_group.hpp>

#include <exception>
#include <memory>
#include <utility>

namespace rdmio::detail {

/// A task that runs by itself, for a group or, without one, for the loop.
class spawned_task final : public detached {
 public:
  spawned_task(scheduler& loop, task<> work, task_group* group, errc stop) noexcept
      : context_{.loop = &loop, .from = {this, loop.running().request}, .stop = stop},
        work_(std::move(work)),
        group_(group) {
    if (work_.is_request()) context_.from.request = loop.branch(context_.from.request);
    work_.next = continuation::to<&spawned_task::start>(this);
    loop.make_ready(work_);
  }

  void request_stop(errc why) noexcept {
    if (!context_.stopped()) context_.stop = why;
    work_.cancel(why);
  }

  /// Rather than on the next turn. It may finish, and so destroy itself, in this call.
  void start_now() {
    const lineage_scope scope(*context_.loop, context_.from);
    work_.unlink();
    start();
  }

  void leave_group() noexcept { group_ = nullptr; }

 private:
  void start() {
    context_.loop->enter(context_.from);
    work_.next = continuation::to<&spawned_task::finished>(this);
    if (work_.start(context_)) finished();
  }

  void finished() noexcept {
    std::exception_ptr thrown;
    try {
      work_.finish();
    } catch (...) {
      thrown = std::current_exception();
    }
    const std::unique_ptr<spawned_task> self(this);
    unlink();
    if (group_ != nullptr) {
      group_->task_finished(std::move(thrown));
    } else if (thrown) {
      context_.loop->report(std::move(thrown));
    }
  }

  start_context context_;
  task<> work_;
  task_group* group_;
};

}  // namespace rdmio::detail
