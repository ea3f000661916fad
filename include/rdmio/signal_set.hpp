#pragma once

#include <rdmio/task.hpp>

#include <initializer_list>
#include <memory>

namespace rdmio {

class loop;

namespace detail {
class signal_source;
}  // namespace detail

/// Takes signals without a handler, by blocking them. Make it before the program starts threads,
/// which inherit that. It belongs to the thread that made it.
///
///     rdmio::signal_set signals(loop, {SIGTERM, SIGINT});
///     rdmio::result<int> number = co_await signals.wait();
///
/// A program that this one executes inherits the blocking too, unless it is started with
/// `posix_spawn` and `POSIX_SPAWN_SETSIGMASK`.
class signal_set {
 public:
  /// Throws `std::invalid_argument` for a signal that cannot be waited for, `std::logic_error` if
  /// another thread would take one, and `std::system_error` without a file descriptor.
  signal_set(loop& owner, std::initializer_list<int> numbers);
  signal_set(const signal_set&) = delete;
  /// Once no wait is left, this drops the signals that have come and unblocks them.
  ~signal_set();

  /// Yields the number of the next signal, which may have come before. Each goes to one wait.
  task<result<int>> wait();

 private:
  // Shared with the waits, which a loop may destroy after this.
  std::shared_ptr<detail::signal_source> source_;
};

}  // namespace rdmio
