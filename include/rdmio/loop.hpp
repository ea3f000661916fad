#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/detail/allocation_operation.hpp>
#include <rdmio/detail/loop_operations.hpp>
#include <rdmio/detail/offload_operation.hpp>
#include <rdmio/gpu.hpp>
#include <rdmio/loop_handle.hpp>
#include <rdmio/loop_options.hpp>
#include <rdmio/stats.hpp>
#include <rdmio/task.hpp>

#include <cstddef>
#include <memory>
#include <utility>

namespace rdmio {

class loop;

namespace detail {
class loop_core;
loop_core& core_of(loop& owner) noexcept;
}  // namespace detail

/// Runs tasks, timers and connections. It and everything made on it belong to one thread at a time;
/// other threads use its `handle()`.
class loop {
 public:
  /// Throws `std::system_error` if the process has no file descriptors left.
  loop();
  explicit loop(const loop_options& options);
  loop(const loop&) = delete;
  loop& operator=(const loop&) = delete;
  /// Aborts its connections and closes its listeners. Then it destroys unfinished tasks where they
  /// stand, and callbacks without calling them.
  ~loop();

  /// Runs until `work` has finished, and returns its result. `work` is a task, any other operation,
  /// or a callable that returns one. Spawned tasks carry on in the next `run` or `poll`.
  /// Rethrows what a spawned task or a callback throws, and then withdraws `work`.
  template <detail::spawnable Work>
  [[nodiscard]] auto run(Work work) {
    if constexpr (operation<Work>) {
      run_until(work, [](detail::operation_node& node, const detail::start_context& context) {
        return static_cast<Work&>(node).start(context);
      });
      return work.finish();
    } else {
      return run(work());
    }
  }

  /// Runs until no spawned task or callback is left, or until `stop()`. The tasks of a
  /// `task_group` count only while something waits in its `join()`.
  void run();
  /// Makes the current or the next `run()` without arguments return.
  void stop() noexcept;

  /// Starts a task on the next turn, and drops its result. A callable that returns a task is kept
  /// until that task ends, so a lambda may capture. Any other operation starts at once.
  template <detail::spawnable Work>
  void spawn(Work work) {
    spawn_task(detail::as_plain_task(std::move(work)), detail::starts_when_spawned<Work>);
  }

  /// Each of these four yields `result<void>`, which is an error if the wait was cancelled.
  detail::sleep_operation sleep(detail::any_duration delay) noexcept;
  /// Lets other tasks and the network have a turn.
  detail::sleep_operation yield() noexcept;
  /// `fd` must stay open during the wait. A regular file is always ready.
  detail::descriptor_operation readable(int fd) noexcept;
  detail::descriptor_operation writable(int fd) noexcept;

  /// Calls `function` on a worker thread, for work that blocks. Yields its value as a `result`, or
  /// rethrows what it throws. It may borrow from the task that awaits it: cancelling stops only a
  /// function that has not started, and destroying the task blocks until the function has returned.
  template <class Function>
    requires std::invocable<Function&>
  auto offload(Function function) {
    return detail::offload_operation<Function>(scheduler(), std::move(function));
  }

  /// Takes a buffer of up to 1 GiB from the pool, filled with zeros. Fails with `errc::would_block`
  /// while `buffer_limit` is in use.
  [[nodiscard]] result<buffer> allocate(std::size_t size) noexcept;
  /// The same, but it waits for room, first come, first served. Yields `result<buffer>`.
  detail::allocation_operation acquire(std::size_t size) noexcept;
  /// These two skip the clearing. The buffer may hold other peers' bytes, so write all of it before
  /// you send or expose it.
  [[nodiscard]] result<buffer> allocate_for_overwrite(std::size_t size) noexcept;
  detail::allocation_operation acquire_for_overwrite(std::size_t size) noexcept;
  /// Prepares the program's own memory for transfers without a copy. Constant bytes are pinned
  /// read-only. They may be a CUDA GPU's, which every transfer takes only in this form.
  [[nodiscard]] result<memory> pin(memory_view bytes) noexcept;
  /// A dma-buf serves `expose`, `read` and `write` on RDMA. They fail with `errc::unsupported`
  /// where the driver cannot register it.
  [[nodiscard]] result<memory> pin(const dmabuf& bytes) noexcept;

  /// Waits until a GPU has done its work up to `fence`. It fails if that work has.
  task<result<void>> wait_for(gpu_fence fence);

  /// It visits every open connection.
  loop_stats stats();
  time_point now() const;
  loop_handle handle() const noexcept;

  // For another event loop to drive this one:
  //   for (;;) { loop.poll(); if (loop.arm()) wait_until_readable(loop.fd()); }

  /// Does one turn without waiting. Returns whether there was any work.
  bool poll();
  /// Prepares for sleep. If true, `fd()` becomes readable when there is work; if false, there is
  /// work now. Call it again after starting operations from outside the loop.
  bool arm();
  int fd() const noexcept;

 private:
  friend detail::loop_core& detail::core_of(loop& owner) noexcept;
  using starter = bool (*)(detail::operation_node&, const detail::start_context&);

  detail::scheduler& scheduler() noexcept;
  void run_until(detail::operation_node& work, starter start);
  void spawn_task(task<> work, bool at_once);

  std::unique_ptr<detail::loop_core> core_;
};

}  // namespace rdmio
