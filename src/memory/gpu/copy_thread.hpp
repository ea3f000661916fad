#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "memory/gpu/gpu.hpp"

namespace rdmio::detail {

class buffer_chunk;

/// Work for a `copy_thread`: copies, or a fence to watch.
struct gpu_order {
  enum class stage { queued, running, done };

  bool is_done() const noexcept { return reached.load(std::memory_order_acquire) == stage::done; }
  /// Moves on from `queued`, unless the other thread has.
  bool claim(stage next) noexcept {
    stage expected = stage::queued;
    return reached.compare_exchange_strong(expected, next);
  }

  std::atomic<stage> reached = stage::queued;
  /// Valid once it is done.
  result<void> outcome;

  /// Each direction has a stream, on which copies take effect in their order.
  bool into_gpu = false;
  std::vector<gpu_copy> copies;
  /// Where their host ends lie, so that those are locked first.
  std::vector<buffer_chunk*> staging;

  std::shared_ptr<gpu_event> fence;

  /// For the thread: set on the last of a batch.
  std::unique_ptr<gpu_event> end;
};

/// Shared, since either thread may drop one first.
using order_list = std::list<std::shared_ptr<gpu_order>>;

/// Makes one loop's calls to one GPU, since any of them may block on the driver's locks. It never
/// queues a copy behind the program's work, so a copy that has begun ends soon.
class copy_thread {
 public:
  /// It requests `on_progress` when orders are done. It can throw.
  copy_thread(gpu& device, remote_call& on_progress, bool has_thread);
  /// No copy may be running.
  ~copy_thread();

  void take(order_list& orders) noexcept;
  /// For one without a thread: does what it can of its orders, and does not wait.
  void step() noexcept;
  /// Whether it has got its streams.
  bool is_open() const noexcept { return is_open_; }

 private:
  struct direction {
    std::unique_ptr<copy_stream> stream;
    order_list due;
    order_list running;
  };

  bool wait_for_orders() noexcept;
  result<void> open() noexcept;
  void sort_incoming() noexcept;
  void start_batch(direction& way) noexcept;
  void check_copies(direction& way) noexcept;
  void check_fences() noexcept;
  void finish(order_list& from, order_list::iterator end, const result<void>& outcome) noexcept;

  gpu& gpu_;
  remote_call& on_progress_;
  std::atomic<bool> is_open_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  order_list incoming_;
  bool stopping_ = false;

  // The thread's own.
  std::array<direction, 2> directions_;
  order_list fences_;
  time_point last_change_;
  std::thread thread_;
};

}  // namespace rdmio::detail
