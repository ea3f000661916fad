#pragma once

#include <rdmio/operation.hpp>

#include <coroutine>
#include <exception>
#include <new>
#include <optional>
#include <utility>

namespace rdmio {

template <class T = void>
class task;

namespace detail {

class promise_base : public task_state, public recycled {
  struct initial_awaiter : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> running) const noexcept {
      find(running).frame_ = frame(running);
    }
  };

  struct final_awaiter : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> running) const noexcept {
      // The call may destroy this frame.
      if (operation_node* owner = find(running).owner_) owner->next();
    }
  };

 public:
  initial_awaiter initial_suspend() const noexcept { return {}; }
  final_awaiter final_suspend() const noexcept { return {}; }
  void unhandled_exception() noexcept { thrown_ = std::current_exception(); }

  // A plain call rather than symmetric transfer, which g++ turns into unbounded recursion
  // unless it optimises.
  bool start(const start_context& context, operation_node& owner) {
    context_ = context;
    bar_shortcuts_if_stopped();
    frame_.resume();
    if (frame_.done()) return true;
    owner_ = &owner;
    return false;
  }

  void destroy() const { frame_.destroy(); }

 protected:
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  operation_node* owner_ = nullptr;
  std::exception_ptr thrown_;
};

/// An operation that has finished, and still has its result.
template <class T>
struct untaken {
  operation_node* work;
  T (*finish)(operation_node&);
  bool gives_back;
};

template <class T>
class promise : public promise_base {
 public:
  task<T> get_return_object() noexcept;

  /// A task that yields a `result` reports a lack of memory as any operation does.
  void unhandled_exception() noexcept {
    value_.reset();
    if constexpr (is_result<T>) {
      try {
        throw;
      } catch (const std::bad_alloc&) {
        value_.emplace(std::unexpect, out_of_memory());
      } catch (...) {
        promise_base::unhandled_exception();
      }
    } else {
      promise_base::unhandled_exception();
    }
  }

  template <class Value = T>
  void return_value(Value&& value) {
    if constexpr (std::same_as<Value, untaken<T>>) {
      left_ = value;
    } else {
      value_.emplace(std::forward<Value>(value));
    }
  }

  bool gives_back() const noexcept { return left_.gives_back; }
  T* value() noexcept { return value_ ? &*value_ : nullptr; }

  T take() {
    if (value_) [[likely]]
      return std::move(*value_);
    rethrow();
    return left_.finish(*left_.work);
  }

 private:
  std::optional<T> value_;
  untaken<T> left_{};
};

template <>
class promise<void> : public promise_base {
 public:
  task<> get_return_object() noexcept;
  void return_void() const noexcept {}
  static bool gives_back() noexcept { return false; }
  void take() const { rethrow(); }
};

}  // namespace detail

/// A lazy coroutine: it starts when it is awaited, spawned or run.
///
/// Cancelling a task (by `timeout`, `stop_on` or its group) fails the operation that it is waiting
/// for, and every one that it starts afterwards. The task still returns by itself.
///
/// If it yields a `result`, a `std::bad_alloc` that leaves it becomes `errc::no_resources`.
template <class T>
class [[nodiscard]] task : public detail::awaitable<task<T>> {
 public:
  using promise_type = detail::promise<T>;
  using result_type = T;
  static constexpr bool holds_value = !std::is_void_v<T>;
  static constexpr bool may_be_request = true;

  task(task&& other) noexcept
      : promise_(std::exchange(other.promise_, {})),
        home_(other.home_),
        is_request_(other.is_request_) {}
  task& operator=(task&& other) noexcept {
    std::swap(promise_, other.promise_);
    std::swap(home_, other.home_);
    std::swap(is_request_, other.is_request_);
    return *this;
  }
  ~task() {
    // g++ 16 warns of an empty `std::optional<task>` in a coroutine, such as that of an RPC call.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
    if (promise_ != nullptr) promise_->destroy();
#pragma GCC diagnostic pop
  }

  // For the library: see operation.hpp.
  detail::scheduler* home() const noexcept { return home_; }
  void set_home(detail::scheduler& loop) noexcept { home_ = &loop; }
  bool is_request() const noexcept { return is_request_; }
  void set_is_request(bool own) noexcept { is_request_ = own; }
  bool gives_back() const noexcept { return promise_->gives_back(); }
  bool start(const detail::start_context& context) { return promise_->start(context, *this); }
  void cancel(errc why) noexcept { promise_->request_stop(why); }
  T finish() { return promise_->take(); }
  /// What `finish` would move out, or null if it has more to do.
  T* value_in_place() noexcept { return promise_->value(); }

 private:
  friend promise_type;
  explicit task(promise_type& state) noexcept : promise_(&state) {}

  promise_type* promise_;
  detail::scheduler* home_ = nullptr;
  bool is_request_ = true;
};

namespace detail {

template <class T>
task<T> promise<T>::get_return_object() noexcept {
  return task<T>(*this);
}

inline task<> promise<void>::get_return_object() noexcept { return task<>(*this); }

template <class F>
concept operation_factory = std::invocable<F&> && operation<std::invoke_result_t<F&>>;

/// An operation, or a callable that makes one.
template <class T>
concept spawnable = operation<T> || operation_factory<T>;

template <class T>
inline constexpr bool is_task = false;
template <class T>
inline constexpr bool is_task<task<T>> = true;

/// A send or the like refers to its connection, which need only exist when it starts.
template <class Work>
inline constexpr bool starts_when_spawned = operation<Work> && !is_task<Work>;

/// Runs `work` and drops its result. A callable lives in this frame, and so outlives its coroutine.
template <spawnable Work>
task<> keep_and_run(Work work) {
  if constexpr (operation<Work>) {
    static_cast<void>(co_await work);
  } else {
    auto made = work();
    static_cast<void>(co_await made);
  }
}

/// Wraps `work` in a task that is a request only if `work` is.
template <operation Operation, class T>
task<T> standing_for(Operation work, task<T> (*wrap)(Operation)) {
  const bool own = work.is_request();
  task<T> made = wrap(std::move(work));
  made.set_is_request(own);
  return made;
}

template <spawnable Work>
task<> as_plain_task(Work work) {
  if constexpr (std::same_as<Work, task<>>) {
    return work;
  } else if constexpr (operation<Work>) {
    return standing_for(std::move(work), keep_and_run<Work>);
  } else {
    task<> made = keep_and_run(std::move(work));
    made.set_is_request(std::invoke_result_t<Work&>::may_be_request);
    return made;
  }
}

/// Runs an operation, and leaves its result in it.
template <class Operation>
class leaving_result : public awaitable<leaving_result<Operation>> {
 public:
  using result_type = typename Operation::result_type;

  explicit leaving_result(Operation& work) noexcept : work_(work) {}

  bool start(const start_context& context) {
    if (work_.start(context)) return true;
    work_.next = continuation::to<&leaving_result::finished>(this);
    return false;
  }

  void cancel(errc why) noexcept { work_.cancel(why); }
  untaken<result_type> finish() noexcept {
    return {&work_, [](operation_node& work) { return static_cast<Operation&>(work).finish(); },
            work_.gives_back()};
  }

 private:
  void finished() { this->next(); }

  Operation& work_;
};

template <operation Operation>
task<typename Operation::result_type> run_and_yield(Operation work) {
  if constexpr (std::is_void_v<typename Operation::result_type>) {
    co_return co_await work;
  } else {
    // A receive can give its message back, and a cancelled write bars its request, until its result
    // is taken.
    leaving_result running(work);
    co_return co_await running;
  }
}

/// The callable lives in this frame, and so outlives its coroutine.
template <operation_factory Work>
task<typename std::invoke_result_t<Work&>::result_type> call_and_yield(Work work) {
  auto made = work();
  co_return co_await made;
}

}  // namespace detail

/// Gives any operation a type that can be named, such as for a vector to pass to `when_all`.
/// It costs a coroutine frame.
template <operation Operation>
task<typename Operation::result_type> as_task(Operation work) {
  return detail::standing_for(std::move(work), detail::run_and_yield<Operation>);
}

}  // namespace rdmio
