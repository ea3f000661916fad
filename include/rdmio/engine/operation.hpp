#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>

#include <functional>
#include <memory>
#include <utility>

namespace rdmio {

namespace detail {
class engine_job;
}  // namespace detail

template <class T = void>
class engine_operation;

/// Work that an `engine` has started. Once it has completed, in whatever way, it touches no memory.
/// Any thread may use it, and its copies are the same operation.
///
/// Dropping it lets the work go on. Only a `receive` or an `accept` is withdrawn then, and gives
/// back what no `wait` has taken.
template <>
class [[nodiscard]] engine_operation<void> {
 public:
  explicit engine_operation(std::shared_ptr<detail::engine_job> job) noexcept
      : job_(std::move(job)) {}

  /// Blocks until it has completed. After `timeout` it is cancelled, and this still waits for it
  /// to complete: with `errc::timed_out`, or with success if that came first. So the blocks are
  /// yours when this returns. Throws `std::logic_error` rather than block one of an engine's
  /// threads.
  [[nodiscard]] result<void> wait(detail::any_duration timeout = duration::max()) const;

  bool done() const noexcept;
  /// Blocks for at most `limit`, and cancels nothing. Returns `done()`.
  bool done_within(detail::any_duration limit) const;

  /// Hastens the end, whatever the peer does. The blocks are yours only once it has completed.
  void cancel() const noexcept;
  /// The same, for a caller that will not use the result. A message or a peer that it has been
  /// given goes back to its place in line.
  void abandon() const noexcept;

  /// Calls `callback` once it has completed, on the thread that completes it, or now. The callback
  /// must neither block nor throw.
  void then(std::move_only_function<void()> callback) const;

 protected:
  result<std::shared_ptr<void>> take(duration timeout) const;

 private:
  // Shared with the thread that does the work.
  std::shared_ptr<detail::engine_job> job_;
};

/// The same with a value, of which each `wait` returns a copy.
template <class T>
class [[nodiscard]] engine_operation : public engine_operation<void> {
 public:
  using engine_operation<void>::engine_operation;

  [[nodiscard]] result<T> wait(detail::any_duration timeout = duration::max()) const {
    const auto value = take(timeout.value);
    if (!value) return std::unexpected(value.error());
    return *static_cast<const T*>(value->get());
  }
};

}  // namespace rdmio
