#pragma once

#include <rdmio/event.hpp>
#include <rdmio/loop.hpp>
#include <rdmio/task_group.hpp>

#include <optional>
#include <stop_token>
#include <thread>

#include "engine/engine_errors.hpp"
#include "engine/nonblocking_scope.hpp"

namespace rdmio::detail {

/// One of an engine's loops, and the thread that runs it, if it has one.
class engine_thread {
 public:
  engine_thread(const loop_options& options, bool has_thread);
  engine_thread(const engine_thread&) = delete;
  ~engine_thread() { join(); }

  // For any thread. Work that comes too late, or finds no memory, is destroyed without a call.

  template <class Work>
  void post(Work work) const noexcept {
    try {
      handle_.post(std::move(work));
    } catch (const std::bad_alloc&) {
      return;
    }
  }

  /// Waits for `work`, which may therefore borrow from the caller.
  template <class Work>
  as_result<std::invoke_result_t<Work&>> call(Work work) {
    nonblocking_scope::forbid();
    if (!has_thread_) {
      if (loop_) return work();
    } else if (auto done = handle_.run([&] { return yield_from(work); });
               done || done.error() != errc::closed) {
      return done;
    }
    return std::unexpected(engine_closed());
  }

  /// Tells the tasks to end, through `closing`.
  void begin_closing() const noexcept { closing_.request_stop(); }
  /// Gives them a while for that, and then destroys the loop.
  void join() noexcept;
  bool poll();

  // For the loop's thread.

  loop& owner() noexcept { return *loop_; }
  /// What a task throws ends only that task.
  void spawn(task<> work) { tasks_->spawn(guarded(std::move(work))); }
  std::stop_token closing() const noexcept { return closing_.get_token(); }
  void warn(std::string_view text) const;

 private:
  template <class Work>
  static task<std::invoke_result_t<Work&>> yield_from(Work& work) {
    co_return work();
  }

  task<> guarded(task<> work) const;
  task<> wait_for_closing();
  void run() noexcept;

  const std::function<void(const log_record&)> log_;
  const bool has_thread_;
  std::optional<loop> loop_;
  std::optional<task_group> tasks_;
  const loop_handle handle_;
  std::stop_source closing_;
  std::thread thread_;
};

}  // namespace rdmio::detail
