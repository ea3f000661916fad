#pragma once

#include <rdmio/operation.hpp>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace rdmio {
namespace detail {

template <class T>
struct oneshot_state {
  std::mutex mutex;
  std::optional<result<T>> value;
  bool taken = false;
  remote_call* waiter = nullptr;
};

template <class T>
class [[nodiscard]] oneshot_wait : public awaitable<oneshot_wait<T>> {
 public:
  using result_type = result<T>;

  explicit oneshot_wait(std::shared_ptr<oneshot_state<T>> state) : state_(std::move(state)) {}
  oneshot_wait(oneshot_wait&&) noexcept = default;
  ~oneshot_wait() { stop_waiting(); }

  static scheduler* home() noexcept { return nullptr; }
  static bool gives_back() noexcept { return true; }

  bool start(const start_context& context) {
    if (context.stopped()) return refuse(context.stop);
    const std::scoped_lock lock(state_->mutex);
    if (state_->taken || state_->waiter != nullptr) return refuse(not_first());
    if (state_->value) return true;
    loop_ = context.loop;
    wake_.bind(*loop_, continuation::to<&oneshot_wait::wake>(this));
    state_->waiter = &wake_;
    return false;
  }

  void cancel(errc why) noexcept {
    if (loop_ == nullptr) return;
    refuse(why);
    wake();
  }

  result<T> finish() {
    if (failure_) return std::unexpected(std::move(*failure_));
    const std::scoped_lock lock(state_->mutex);
    // Another wait can start between this one's end and its turn to run.
    if (std::exchange(state_->taken, true)) return std::unexpected(not_first());
    return std::move(*state_->value);
  }

 private:
  static error not_first() {
    return {errc::invalid_argument, "a oneshot gives its value to one waiter, once"};
  }

  bool refuse(error cause) noexcept {
    failure_ = std::move(cause);
    return true;
  }

  void wake() noexcept {
    loop_->make_ready(*this);
    stop_waiting();
  }

  void stop_waiting() noexcept {
    if (std::exchange(loop_, nullptr) == nullptr) return;
    const std::scoped_lock lock(state_->mutex);
    state_->waiter = nullptr;
    wake_.revoke();
  }

  std::shared_ptr<oneshot_state<T>> state_;
  /// Set while it waits.
  scheduler* loop_ = nullptr;
  remote_call wake_;
  std::optional<error> failure_;
};

}  // namespace detail

/// One value, handed from any thread to a task.
///
///     rdmio::oneshot<int> answer;
///     std::jthread worker([done = answer.sender()]() mutable { done.set(42); });
///     rdmio::result<int> value = co_await answer.wait();
template <class T = void>
class oneshot {
  using state = detail::oneshot_state<T>;

 public:
  /// The giving end. It may be used and destroyed on any thread, even after the loop.
  class sender_type {
   public:
    sender_type(sender_type&&) noexcept = default;
    sender_type& operator=(sender_type&& other) noexcept {
      std::swap(state_, other.state_);
      return *this;
    }
    /// If nothing was set, the wait fails with `errc::cancelled`.
    ~sender_type() { set(std::unexpected(error(errc::cancelled))); }

    /// Gives a value or an error. Only the first call counts.
    void set(result<T> value = {}) {
      const auto shared = std::move(state_);
      if (!shared) return;
      const std::scoped_lock lock(shared->mutex);
      if (shared->value) return;
      shared->value.emplace(std::move(value));
      if (shared->waiter != nullptr) shared->waiter->request();
    }

   private:
    friend oneshot;
    explicit sender_type(std::shared_ptr<state> shared) noexcept : state_(std::move(shared)) {}

    std::shared_ptr<state> state_;
  };

  oneshot() : state_(std::make_shared<state>()) {}

  /// Call it once.
  sender_type sender() { return sender_type(state_); }

  /// Yields `result<T>`. After a wait was cancelled, another still gets the value.
  detail::oneshot_wait<T> wait() { return detail::oneshot_wait<T>(state_); }

 private:
  // Shared because either end may go first.
  std::shared_ptr<state> state_;
};

}  // namespace rdmio
