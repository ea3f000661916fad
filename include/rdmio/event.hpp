#pragma once

#include <rdmio/detail/shared_wait.hpp>

#include <memory>

namespace rdmio {
namespace detail {

struct event_state : wait_lines {
  bool is_set = false;
};

class [[nodiscard]] event_wait final : public awaitable<event_wait, shared_wait> {
 public:
  using result_type = result<void>;

  explicit event_wait(std::shared_ptr<event_state> state) noexcept
      : awaitable(std::move(state), 0) {}
  event_wait(event_wait&&) noexcept = default;
  ~event_wait() override { leave(); }

  result<void> finish() noexcept {
    if (!take()) return std::unexpected(*failure_);
    return {};
  }

 private:
  bool attempt() noexcept override { return static_cast<event_state&>(*state_).is_set; }
};

}  // namespace detail

/// A flag that tasks on any loops can wait for. Any thread may use it, and its copies are the same
/// event.
class event {
 public:
  event() = default;
  // No moves, which would leave a handle without an event.
  event(const event&) = default;
  event& operator=(const event&) = default;

  /// Ends all waits, and later ones too until `reset`.
  void set() const noexcept { assign(true); }
  void reset() const noexcept { assign(false); }
  bool is_set() const noexcept {
    return state_->update([this] { return state_->is_set; });
  }

  /// Yields `result<void>`, which is an error if the wait was cancelled.
  detail::event_wait wait() const noexcept { return detail::event_wait(state_); }

 private:
  void assign(bool value) const noexcept {
    // A waiter on another thread may destroy this handle as soon as it is woken.
    const auto state = state_;
    state->update([&] { state->is_set = value; });
  }

  std::shared_ptr<detail::event_state> state_ = std::make_shared<detail::event_state>();
};

}  // namespace rdmio
