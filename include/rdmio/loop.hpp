#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/detail/loop_operations.hpp>
#include <rdmio/log.hpp>
#include <rdmio/stats.hpp>
#include <rdmio/task.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace rdmio {

class loop;

namespace detail {
class loop_core;
loop_core& core_of(loop& owner) noexcept;
}  // namespace detail

/// What a loop does when it has no work.
enum class wait_mode {
  adaptive,  ///< Spins for `spin_time`, then sleeps. It spins less while that does not pay.
  spin,      ///< Never sleeps: the lowest latency, for a whole core.
  sleep,     ///< Sleeps at once: the least processor time.
};

struct loop_options {
  wait_mode wait = wait_mode::adaptive;
  duration spin_time = std::chrono::microseconds(50);
  /// Replaces the steady clock, and then decides alone how the loop waits. It must outlive the
  /// loop. Under `poll` and `arm` only its `now` is used.
  rdmio::clock* clock = nullptr;
  /// The most threads that run calls which can block, such as name look-ups. They exist only while
  /// such a call runs, and up to 1,024 whose caller has given up do not count. With 0 the calls run
  /// on the loop's thread, which makes tests repeatable.
  unsigned worker_threads = 64;
  /// The most memory for putting together messages that are larger than their connection's window.
  /// More of them wait their turn, and senders that have stopped keep at most half. One more is
  /// always let through, whatever its size, and so is one that this end was already fetching for a
  /// `receive_into` that has been cancelled.
  std::size_t reassembly_budget = std::size_t{256} << 20;
  /// The most memory in this loop's pool of packet buffers on each RDMA device, and again in its
  /// pool for large messages that a card fetches. All pools of the process together also pin no
  /// more than half of the locked-memory limit.
  std::size_t pool_limit = std::size_t{256} << 20;
  /// The most memory in the loop's `buffer`s.
  std::size_t buffer_limit = std::size_t{1} << 30;
  /// If not 0, `pin` keeps up to this many bytes registered after their `memory` has gone, in at
  /// most 4,096 ranges, and later pins inside such a range cost nothing. You must then call
  /// `invalidate_pins`.
  std::size_t registration_cache = 0;
  /// Is told of connections that open, end or fail. The loop calls it as it does a callback.
  /// Without one, the library is silent.
  std::function<void(const log_record&)> log = {};
  /// For the unread messages of all its connections. Each has a window of 64 KiB, and a wider one,
  /// up to its `receive_window`, counts here with twice its size. One is always let through.
  std::size_t receive_budget = std::size_t{512} << 20;
};

/// A way to reach a loop from any thread. It may be copied freely, and may outlive the loop.
class loop_handle {
 public:
  loop_handle() = default;

  /// Has the loop call `work`, in the order of posting. Returns false if the loop is gone.
  /// A loop that is destroyed first destroys `work` without calling it.
  bool post(std::move_only_function<void()> work) const;

 private:
  friend loop;
  explicit loop_handle(std::shared_ptr<detail::inbox> target) noexcept
      : inbox_(std::move(target)) {}

  std::shared_ptr<detail::inbox> inbox_;
};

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
  /// read-only.
  [[nodiscard]] result<memory> pin(memory_view bytes) noexcept;
  /// A dma-buf serves `expose`, `read` and `write` on RDMA. They fail with `errc::unsupported`
  /// where the driver cannot register it.
  [[nodiscard]] result<memory> pin(const dmabuf& bytes) noexcept;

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

  void run_until(detail::operation_node& work, starter start);
  void spawn_task(task<> work, bool at_once);

  std::unique_ptr<detail::loop_core> core_;
};

}  // namespace rdmio
