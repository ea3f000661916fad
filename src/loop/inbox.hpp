#pragma once

#include <rdmio/detail/scheduler.hpp>

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "base/descriptor.hpp"

namespace rdmio::detail {

/// Where other threads leave work for a loop. It outlives the loop while any of them can reach it.
class inbox {
 public:
  using work = std::move_only_function<void()>;

  inbox();

  // From any thread.
  bool post(work posted);
  void request(remote_call& call) noexcept;
  void revoke(remote_call& call) noexcept;

  // From the loop's thread.
  int fd() const noexcept { return wake_.get(); }
  bool pending() const noexcept { return pending_.load(std::memory_order_relaxed); }
  /// Runs the work that has come. What it throws goes to `loop`.
  void run(scheduler& loop) noexcept;
  void close() noexcept;

 private:
  std::unique_lock<std::mutex> enter() noexcept;
  void signal() noexcept;
  continuation take_call(list<remote_call>& calls) noexcept;

  fork_mark made_;
  std::mutex mutex_;
  std::list<work> posted_;
  list<remote_call> calls_;
  /// True exactly while `wake_` is readable.
  std::atomic<bool> pending_ = false;
  descriptor wake_;
};

}  // namespace rdmio::detail
