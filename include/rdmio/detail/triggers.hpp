#pragma once

#include <rdmio/detail/scheduler.hpp>

#include <optional>
#include <stop_token>
#include <utility>

namespace rdmio::detail {

/// Interrupts an operation after a time.
class deadline_trigger {
 public:
  static constexpr errc reason = errc::timed_out;

  explicit deadline_trigger(duration limit) noexcept : limit_(limit) {}

  /// Never: even with no time at all, an operation that can finish at once does.
  static bool already_fired() noexcept { return false; }
  void arm(scheduler& loop, continuation fire) noexcept { timer_.start(loop, limit_, fire); }
  void disarm() noexcept { timer_.stop(); }

 private:
  duration limit_;
  timer timer_;
};

/// Interrupts an operation when any thread requests a stop.
class stop_trigger {
 public:
  static constexpr errc reason = errc::cancelled;

  explicit stop_trigger(std::stop_token token) noexcept : token_(std::move(token)) {}
  stop_trigger(stop_trigger&& other) noexcept : token_(std::move(other.token_)) {}

  bool already_fired() const noexcept { return token_.stop_requested(); }

  void arm(scheduler& loop, continuation fire) noexcept {
    call_.bind(loop, fire);
    callback_.emplace(token_, forward_stop{&call_});
  }

  void disarm() noexcept {
    callback_.reset();
    call_.revoke();
  }

 private:
  struct forward_stop {
    remote_call* call;
    void operator()() const noexcept { call->request(); }
  };

  std::stop_token token_;
  remote_call call_;
  // Last, so that its destructor waits for a requesting thread while `call_` still exists.
  std::optional<std::stop_callback<forward_stop>> callback_;
};

}  // namespace rdmio::detail
