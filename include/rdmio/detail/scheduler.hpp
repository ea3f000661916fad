#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/detail/list.hpp>
#include <rdmio/error.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

// For the fast path, which compilers think too long for a coroutine.
#ifdef __OPTIMIZE__
#define RDMIO_INLINE [[gnu::always_inline]]
#else
#define RDMIO_INLINE
#endif

namespace rdmio::detail {

class inbox;
class scheduler;

/// What to do next: a function and its argument.
struct continuation {
  void (*call)(void*);
  void* target;

  void operator()() const { call(target); }

  template <auto Method, class T>
  static continuation to(T* object) noexcept {
    return {[](void* self) { (static_cast<T*>(self)->*Method)(); }, object};
  }
};

/// The intrusive part of every operation. While the operation waits, its hook is on the queue of
/// whatever it waits for; once it has finished, on the loop's ready queue, which calls `next`.
struct operation_node : list_hook<operation_node> {
  operation_node() = default;
  /// Only an operation that has not started may be moved.
  operation_node(operation_node&& /*other*/) noexcept {}

  /// Set by whoever has started it.
  continuation next;
};

/// What an operation inherits from whoever starts it.
struct start_context {
  scheduler* loop = nullptr;
  /// Identifies the spawned task that this runs under.
  const void* root = nullptr;
  /// Why everything started from here must fail at once, or zero.
  errc stop{};

  bool stopped() const noexcept { return stop != errc{}; }
};

/// Coroutine frames and callbacks take their memory from the running loop's cache, and from a
/// reserve once the heap has run out.
struct recycled {
  static void* operator new(std::size_t size);
  static void operator delete(void* memory, std::size_t size) noexcept;
};

/// A callback or spawned task that nobody awaits. The list that it is on owns it.
class detached : public list_hook<detached>, public recycled {
 public:
  virtual ~detached() = default;
};

class timer {
 public:
  timer() = default;
  /// Only a timer that is not running may be moved.
  timer(timer&& /*other*/) noexcept {}
  ~timer() { stop(); }

  /// `expired` runs inside the loop, and so must not call a user's code.
  void start(scheduler& loop, time_point deadline, continuation expired) noexcept;
  void start(scheduler& loop, duration delay, continuation expired) noexcept;
  bool running() const noexcept { return loop_ != nullptr; }
  void stop() noexcept {
    if (running()) remove();
  }

 private:
  friend class timer_queue;
  void remove() noexcept;

  scheduler* loop_ = nullptr;
  // The rest is set only while it runs.
  continuation expired_;
  time_point deadline_;
  std::uint64_t sequence_;
  timer* first_child_;
  timer* next_sibling_;
  /// Its previous sibling, or else its parent.
  timer* previous_;
};

/// Lets any thread have a function called on a loop's thread.
class remote_call : public list_hook<remote_call> {
 public:
  remote_call() = default;
  /// Only a call that is not bound may be moved.
  remote_call(remote_call&& /*other*/) noexcept {}
  ~remote_call() { revoke(); }

  void bind(scheduler& loop, continuation action) noexcept;
  /// From any thread, between `bind` and `revoke`.
  void request() noexcept;
  /// After this the action does not run.
  void revoke() noexcept;

 private:
  friend class inbox;

  // Shared because a thread may ask for the call while the loop is being destroyed.
  std::shared_ptr<inbox> inbox_;
  continuation action_{};
};

/// The part of a loop that inline code needs.
class scheduler {
 public:
  /// The loop that is running on this thread, or null.
  static scheduler* current() noexcept;
  /// `preferred` if there is one, else the current loop. Throws `std::logic_error` without either.
  static scheduler& choose(scheduler* preferred);

  void make_ready(operation_node& finished) noexcept { ready_.push_back(finished); }
  /// False once the running task has had its share of operations that completed at once.
  bool may_continue() noexcept { return --budget_ >= 0; }

  void give_way() noexcept { budget_ = -1; }

  void adopt(std::unique_ptr<detached> work) noexcept { detached_.push_back(*work.release()); }
  /// Has `run` or `poll` throw this.
  void report(std::exception_ptr thrown) noexcept;

  const void* running_root() const noexcept { return running_root_; }
  void enter(const void* root) noexcept { running_root_ = root; }

 protected:
  scheduler() = default;
  ~scheduler() = default;

  list<operation_node> ready_;
  int budget_ = 0;
  const void* running_root_ = nullptr;
  list<detached> detached_;
};

}  // namespace rdmio::detail
