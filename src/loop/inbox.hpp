#pragma once

#include <rdmio/detail/scheduler.hpp>

#include <atomic>
#include <functional>
#include <mutex>

#include "base/descriptor.hpp"

namespace rdmio::detail {

/// Where other threads leave work for a loop. It outlives the loop while any of them can reach it.
/// Posting takes a lock and a system call only to wake a loop that has gone to sleep.
class inbox {
 public:
  using work = std::move_only_function<void()>;

  inbox();
  inbox(const inbox&) = delete;

  // From any thread.
  bool post(work posted);
  void request(remote_call& call) noexcept;
  void revoke(remote_call& call) noexcept;

  // From the loop's thread.
  int fd() const noexcept { return wake_.get(); }
  bool pending() const noexcept { return newest_.load(std::memory_order_relaxed) != nullptr; }
  /// Has the next work make `fd()` readable. False if there is some now.
  bool arm() noexcept;
  /// For when it is readable.
  void acknowledge() const noexcept;
  /// Runs the work that has come. What it throws goes to `loop`.
  void run(scheduler& loop) noexcept;
  void close() noexcept;

 private:
  struct node {
    work action;
    node* next = nullptr;
  };

  std::unique_lock<std::mutex> enter() noexcept;
  bool push(node& added) noexcept;
  bool must_wake() noexcept;
  /// Oldest first.
  node* take_all(node* replacement) noexcept;
  void run_calls() noexcept;

  /// A stack, or `&closed_`. It owns the nodes of posts.
  std::atomic<node*> newest_ = nullptr;
  std::atomic<bool> armed_ = true;
  node closed_;
  fork_mark made_;

  /// Guards what follows. A call can be revoked, and so cannot be on the stack itself.
  std::mutex mutex_;
  list<remote_call> calls_;
  /// Is on the stack while `calls_` has any.
  node calls_node_;
  bool calls_pushed_ = false;
  descriptor wake_;
};

}  // namespace rdmio::detail
