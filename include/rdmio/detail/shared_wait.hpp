#pragma once

#include <rdmio/operation.hpp>

#include <array>
#include <memory>
#include <mutex>
#include <optional>

namespace rdmio::detail {

class shared_wait;

/// What an event, a semaphore or a channel shares among threads.
class wait_lines {
 public:
  /// Has `change` run under the lock, and then serves the waits that it has made possible.
  template <class Change>
  auto update(Change change) {
    const serving afterwards(*this);
    return change();
  }

  /// Under the lock.
  bool anyone_waits(int line) const noexcept { return !lines_[line].empty(); }

 private:
  friend shared_wait;

  class serving {
   public:
    explicit serving(wait_lines& state) : state_(state), lock_(state.mutex_) {}
    serving(const serving&) = delete;
    ~serving() { state_.serve(); }

   private:
    wait_lines& state_;
    std::scoped_lock<std::mutex> lock_;
  };

  void serve() noexcept;

  std::mutex mutex_;
  /// A channel has one for each direction.
  std::array<list<shared_wait>, 2> lines_;
};

/// A wait in one of those lines, first come, first served. The most derived destructor must call
/// `leave`.
class shared_wait : public operation_node, public list_hook<shared_wait> {
 public:
  shared_wait(std::shared_ptr<wait_lines> state, int line) noexcept
      : state_(std::move(state)), line_(line) {}
  shared_wait(shared_wait&& other) noexcept : state_(std::move(other.state_)), line_(other.line_) {}
  virtual ~shared_wait() = default;

  static scheduler* home() noexcept { return nullptr; }
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;

 protected:
  // These two run under the lock, on any thread.
  /// Does the work, or sets `failure_`. False if it must wait on.
  virtual bool attempt() noexcept = 0;
  /// Undoes that for a result which nobody has taken.
  virtual void give_back() noexcept {}

  void leave() noexcept;
  /// Call it as the result is taken. False if that is `failure_`.
  bool take() noexcept {
    loop_ = nullptr;
    return !failure_;
  }

  // Shared because the waiter may outlast every handle.
  std::shared_ptr<wait_lines> state_;
  std::optional<error> failure_;

 private:
  friend wait_lines;
  using line_hook = list_hook<shared_wait>;

  void wake() noexcept;
  void make_ready() noexcept { loop_->make_ready(*this); }

  int line_;
  /// Set from its start until its result is taken.
  scheduler* loop_ = nullptr;
  remote_call remote_wake_;
};

}  // namespace rdmio::detail
