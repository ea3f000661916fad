#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/detail/list.hpp>
#include <rdmio/error.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

namespace rdmio {
class gpu_stream;
}  // namespace rdmio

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

/// Names a request: a task with all that it starts, but for the tasks that it spawns.
/// What a request starts behind a write may announce that write, and so shares its fate.
enum class request_id : std::uint64_t { outside_the_loop };

/// On whose behalf code runs.
struct lineage {
  /// Identifies the spawned task.
  const void* root = nullptr;
  request_id request{};
};

/// Lists a write that has yet to leave, or something that waits behind one and that the write's
/// connection does not know of.
struct request_tie : list_hook<request_tie> {
  request_id request{};
  /// Tells one connection from another.
  const void* connection = nullptr;
  /// Called if such a write is cancelled. Null for a write.
  continuation dropped{};
};

/// What an operation inherits from whoever starts it.
struct start_context {
  scheduler* loop = nullptr;
  lineage from{};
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
  /// Never 0.
  std::uint64_t turn_number() const noexcept { return turn_number_; }

  void adopt(std::unique_ptr<detached> work) noexcept { detached_.push_back(*work.release()); }
  /// For work that the loop's end must destroy before the rest.
  void adopt_first(std::unique_ptr<detached> work) noexcept {
    detached_.push_front(*work.release());
  }
  /// Has `run` or `poll` throw this.
  void report(std::exception_ptr thrown) noexcept;

  const lineage& running() const noexcept { return running_; }
  void enter(const lineage& next) noexcept { running_ = next; }

  request_id new_request() noexcept { return request_id{++requests_}; }
  /// For a task that `starter` spawns: a new request, unless it may be there to announce a write.
  request_id branch(request_id starter) noexcept {
    return has_waiting_write(starter) ? starter : new_request();
  }
  void tie(request_tie& added) noexcept { ties_of(added.request).push_back(added); }
  bool has_waiting_write(request_id request) noexcept;
  /// Drops what its request has tied behind it on the same connection.
  void drop_ties(const request_tie& cancelled_write) noexcept;

 protected:
  scheduler() = default;
  ~scheduler() = default;

  list<operation_node> ready_;
  int budget_ = 0;
  lineage running_;
  std::uint64_t turn_number_ = 1;
  list<detached> detached_;

 public:
  /// Set while an operation starts that has been given one. It follows `ready_`, which costs two
  /// instructions less for each message at the start.
  const gpu_stream* stream_of_start = nullptr;

 private:
  list<request_tie>& ties_of(request_id request) noexcept {
    return ties_[static_cast<std::uint64_t>(request) % ties_.size()];
  }

  std::uint64_t requests_ = 0;
  std::array<list<request_tie>, 64> ties_;
};

/// Has code run on another's behalf until the end of the scope.
class lineage_scope {
 public:
  lineage_scope(scheduler& loop, const lineage& inner) noexcept
      : loop_(loop), outer_(loop.running()) {
    loop.enter(inner);
  }
  lineage_scope(const lineage_scope&) = delete;
  ~lineage_scope() { loop_.enter(outer_); }

 private:
  scheduler& loop_;
  lineage outer_;
};

}  // namespace rdmio::detail
