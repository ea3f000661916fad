#pragma once

#include <rdmio/detail/frame.hpp>
#include <rdmio/detail/scheduler.hpp>
#include <rdmio/detail/triggers.hpp>

#include <concepts>
#include <coroutine>
#include <memory>
#include <stop_token>
#include <type_traits>
#include <utility>

// The library drives every operation through four members, which are not for users:
//   scheduler* home()                  its loop, if it knows one before it starts
//   bool start(const start_context&)   true if it finished at once; if not, `next` is called later
//   void cancel(errc)                  hastens the end; does nothing once it has finished
//   result_type finish()               hands over the result

namespace rdmio {

/// Anything that the library lets you await: a `task`, a `when_all`, a send, a sleep.
template <class T>
concept operation =
    std::derived_from<T, detail::operation_node> && requires { typename T::result_type; };

namespace detail {

/// What all tasks have, whatever they return: where they run, and what they are waiting for.
class task_state : public promise_mark {
 public:
  const start_context& context() const noexcept { return context_; }

  template <class Operation>
  void wait_for(Operation& awaited) noexcept {
    awaited.next = continuation::to<&task_state::resume>(this);
    awaited_ = &awaited;
    cancel_awaited_ = [](operation_node& node, errc why) {
      static_cast<Operation&>(node).cancel(why);
    };
  }

  void request_stop(errc why) noexcept {
    if (context_.stopped()) return;
    context_.stop = why;
    if (awaited_ != nullptr) return cancel_awaited_(*awaited_, why);
    if (context_.loop != nullptr) bar_shortcuts_if_stopped();
  }

 protected:
  /// An await that finishes in `await_ready` asks only the loop's budget, not the task.
  void bar_shortcuts_if_stopped() const noexcept {
    if (context_.stopped()) [[unlikely]]
      context_.loop->give_way();
  }

  start_context context_;
  frame frame_;

 private:
  void resume() {
    awaited_ = nullptr;
    context_.loop->enter(context_.from);
    bar_shortcuts_if_stopped();
    frame_.resume();
  }

  operation_node* awaited_ = nullptr;
  void (*cancel_awaited_)(operation_node&, errc) = nullptr;
};

template <class Operation, class Callback>
class callback_node final : public detached {
 public:
  callback_node(scheduler& loop, Operation&& work, Callback callback)
      : loop_(loop), work_(std::move(work)), callback_(std::move(callback)) {}

  void start() {
    const bool finished = work_.start({.loop = &loop_, .from = {this, starter_}});
    work_.next = continuation::to<&callback_node::deliver>(this);
    if (finished) loop_.make_ready(work_);
  }

 private:
  void deliver() noexcept {
    const std::unique_ptr<callback_node> self(this);
    loop_.enter({this, starter_});
    try {
      if constexpr (std::is_void_v<typename Operation::result_type>) {
        work_.finish();
        callback_();
      } else {
        callback_(work_.finish());
      }
    } catch (...) {
      loop_.report(std::current_exception());
    }
  }

  scheduler& loop_;
  request_id starter_ = loop_.running().request;
  Operation work_;
  Callback callback_;
};

template <class Operation, class Trigger>
class interruptible;

/// What users can do with every operation.
///
/// An operation starts when it is awaited or given its callback, and not before; until then it may
/// be moved. It belongs to its loop's thread, and is used once.
template <class Derived, class Node = operation_node>
class awaitable : public Node {
 public:
  using Node::Node;
  awaitable() = default;
  awaitable(awaitable&&) = default;  // NOLINT(performance-noexcept-move-constructor): as `Node`'s
  /// Inlined, it comes to nothing after an await. A call would cost a quarter of a send.
  RDMIO_INLINE ~awaitable() = default;  // NOLINT(modernize-use-override): for some nodes only

  /// Whether it finishes with a value that would be lost if its waiter were destroyed before taking
  /// it, such as a message that a task has received.
  static constexpr bool holds_value = false;
  /// Whether it is a request of its own when it is spawned, as far as its type tells.
  static constexpr bool may_be_request = false;
  static bool is_request() noexcept { return false; }
  /// Once it has finished: whether destroying it, with its result untaken, puts that back.
  static bool gives_back() noexcept { return false; }

  /// Cancels the operation with `errc::timed_out` if it has not finished `limit` after its start.
  [[nodiscard]] auto timeout(any_duration limit) && {
    return interruptible<Derived, deadline_trigger>(std::move(self()),
                                                    deadline_trigger(limit.value));
  }

  /// Cancels the operation with `errc::cancelled` once any thread requests a stop.
  [[nodiscard]] auto stop_on(std::stop_token token) && {
    return interruptible<Derived, stop_trigger>(std::move(self()), stop_trigger(std::move(token)));
  }

  /// Starts the operation. The loop calls `callback` with its result, never inside this call.
  template <class Callback>
  void then(Callback callback) && {
    scheduler& chosen = scheduler::choose(self().home());
    auto node = std::make_unique<callback_node<Derived, Callback>>(chosen, std::move(self()),
                                                                   std::move(callback));
    node->start();
    chosen.adopt(std::move(node));
  }

  bool await_ready() const noexcept { return false; }

  template <std::derived_from<task_state> Promise>
  RDMIO_INLINE bool await_suspend(std::coroutine_handle<Promise> awaiting) {
    task_state& task = promise_mark::find(awaiting);
    const start_context& context = task.context();
    // With no share left, a task that finishes at once has awaited nothing, and so holds nothing.
    const bool had_share = Derived::holds_value && context.loop->may_continue();
    if (self().start(context)) {
      if (Derived::holds_value ? had_share : context.loop->may_continue()) [[likely]]
        return false;
      context.loop->make_ready(*this);
    } else if (context.stopped()) [[unlikely]] {
      self().cancel(context.stop);
    }
    task.wait_for(self());
    return true;
  }

  [[nodiscard]] RDMIO_INLINE auto await_resume() { return self().finish(); }

 private:
  Derived& self() noexcept { return static_cast<Derived&>(*this); }
};

template <class Operation, class Trigger>
class [[nodiscard]] interruptible : public awaitable<interruptible<Operation, Trigger>> {
 public:
  using result_type = typename Operation::result_type;
  static constexpr bool holds_value = Operation::holds_value;
  static constexpr bool may_be_request = Operation::may_be_request;

  interruptible(Operation&& work, Trigger&& trigger)
      : work_(std::move(work)), trigger_(std::move(trigger)) {}

  /// Goes to the operation inside, which may have its own use for a deadline.
  [[nodiscard]] auto timeout(any_duration limit) && {
    auto timed = std::move(work_).timeout(limit);
    return interruptible<decltype(timed), Trigger>(std::move(timed), std::move(trigger_));
  }

  scheduler* home() const noexcept { return work_.home(); }
  bool is_request() const noexcept { return work_.is_request(); }
  bool gives_back() const noexcept { return work_.gives_back(); }

  bool start(start_context context) {
    if (!context.stopped() && trigger_.already_fired()) context.stop = Trigger::reason;
    if (work_.start(context)) return true;
    work_.next = continuation::to<&interruptible::finished>(this);
    trigger_.arm(*context.loop, continuation::to<&interruptible::interrupt>(this));
    return false;
  }

  void cancel(errc why) noexcept { work_.cancel(why); }
  result_type finish() { return work_.finish(); }

 private:
  void interrupt() noexcept { work_.cancel(Trigger::reason); }

  void finished() {
    trigger_.disarm();
    this->next();
  }

  Operation work_;
  Trigger trigger_;
};

/// The node of an operation that waits on some queue and yields a `result<T>`.
template <class T>
struct waiting_node : operation_node {
  using result_type = result<T>;

  waiting_node() = default;
  template <class Seed>
  explicit waiting_node(Seed seed) noexcept : outcome(std::in_place, seed) {}

  waiting_node(waiting_node&&) noexcept = default;
  RDMIO_INLINE ~waiting_node() = default;

  result<T> finish() noexcept { return std::move(outcome); }

  /// Ends the wait with whatever `outcome` holds.
  void complete(scheduler& loop) noexcept {
    unlink();
    waiting = false;
    loop.make_ready(*this);
  }

  void fail(scheduler& loop, error cause) noexcept {
    refuse(std::move(cause));
    complete(loop);
  }

  /// Fails an operation that is starting. Returns true, as `start` then must.
  [[gnu::cold]] bool refuse(error cause) noexcept {
    outcome = std::unexpected(std::move(cause));
    return true;
  }

  /// For when the result has been taken. It changes nothing that matters, but shows the compiler
  /// that the destructor has nothing to do, and then the stores go too.
  RDMIO_INLINE void mark_spent() noexcept {
    waiting = false;
    mark_unlinked();
    std::construct_at(&outcome);
  }

  /// Returns false, as `start` then must.
  template <class Queue, class Self>
  static bool wait_on(Queue& queue, Self& self) noexcept {
    self.waiting = true;
    queue.push_back(self);
    return false;
  }

  result<T> outcome;
  bool waiting = false;
};

}  // namespace detail
}  // namespace rdmio
