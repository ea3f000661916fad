#pragma once

#include <rdmio/task.hpp>

#include <cstddef>
#include <exception>

namespace rdmio {

class loop;
class task_group;

namespace detail {

class spawned_task;

class [[nodiscard]] join_operation : public awaitable<join_operation> {
 public:
  using result_type = void;

  explicit join_operation(task_group& group) noexcept : group_(&group) {}

  scheduler* home() const noexcept;
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;
  void finish() const;

 private:
  friend task_group;

  /// Null once the wait is over.
  task_group* group_;
  std::exception_ptr thrown_;
};

}  // namespace detail

/// Tasks that run side by side, and are stopped and waited for together.
/// It belongs to its loop's thread, and must not outlive the loop.
class task_group {
 public:
  explicit task_group(loop& owner) noexcept;
  explicit task_group(detail::scheduler& owner) noexcept : loop_(owner) {}
  task_group(const task_group&) = delete;
  task_group& operator=(const task_group&) = delete;
  /// Destroys the tasks that have not finished, where they stand. Their operations are withdrawn.
  ~task_group();

  /// Starts a task, or the one that a callable returns, on the loop's next turn.
  /// Any other operation starts at once.
  template <detail::spawnable Work>
  void spawn(Work work) {
    spawn_task(detail::as_plain_task(std::move(work)), detail::starts_when_spawned<Work>);
  }

  /// Fails the tasks' pending and future operations with `errc::cancelled`, also in tasks that are
  /// spawned later. A task that throws has the same effect.
  void request_stop() noexcept { stop(errc::cancelled); }
  bool stop_requested() const noexcept { return stop_ != errc{}; }

  /// Waits until no task is left, then rethrows the first exception, if any.
  /// Cancelling it stops the tasks, and still waits for them.
  detail::join_operation join() noexcept { return detail::join_operation(*this); }

  /// How many tasks have not finished.
  std::size_t size() const noexcept { return size_; }

 private:
  friend detail::join_operation;
  friend detail::spawned_task;

  void spawn_task(task<> work, bool at_once);
  void stop(errc why) noexcept;
  void task_finished(std::exception_ptr thrown) noexcept;
  void release_joiners() noexcept;

  detail::scheduler& loop_;
  detail::list<detail::detached> tasks_;
  detail::list<detail::join_operation, detail::operation_node> joiners_;
  std::size_t size_ = 0;
  errc stop_{};
  std::exception_ptr thrown_;
};

}  // namespace rdmio
