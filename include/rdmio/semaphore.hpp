#pragma once

#include <rdmio/detail/shared_wait.hpp>

#include <cstddef>
#include <memory>
#include <utility>

namespace rdmio {

class semaphore;

namespace detail {

class semaphore_wait;

struct semaphore_state : wait_lines {
  explicit semaphore_state(std::size_t units) noexcept : total(units), available(units) {}

  /// Under the lock.
  bool take(std::size_t units) noexcept {
    if (units > available) return false;
    available -= units;
    return true;
  }

  static error too_many() noexcept {
    return {errc::too_large, "that is more units than the semaphore has in all"};
  }

  const std::size_t total;
  std::size_t available;
};

}  // namespace detail

/// Units of a `semaphore`, which it gives back when it is destroyed. It may be moved to any thread.
class permit {
 public:
  permit() = default;
  permit(permit&&) noexcept = default;
  permit& operator=(permit&& other) noexcept {
    permit taken(std::move(other));
    std::swap(state_, taken.state_);
    std::swap(units_, taken.units_);
    return *this;
  }
  ~permit() { release(); }

  /// Gives them back now. Only the first call counts.
  void release() noexcept {
    if (const auto state = std::move(state_)) state->update([&] { state->available += units_; });
  }

 private:
  friend semaphore;
  friend detail::semaphore_wait;
  permit(std::shared_ptr<detail::semaphore_state> state, std::size_t units) noexcept
      : state_(std::move(state)), units_(units) {}

  std::shared_ptr<detail::semaphore_state> state_;
  std::size_t units_ = 0;
};

namespace detail {

class [[nodiscard]] semaphore_wait final : public awaitable<semaphore_wait, shared_wait> {
 public:
  using result_type = result<permit>;

  semaphore_wait(std::shared_ptr<semaphore_state> state, std::size_t units) noexcept
      : awaitable(std::move(state), 0), units_(units) {}
  semaphore_wait(semaphore_wait&&) noexcept = default;
  ~semaphore_wait() override { leave(); }

  static bool gives_back() noexcept { return true; }

  bool start(const start_context& context) noexcept {
    if (units_ <= state().total) return shared_wait::start(context);
    failure_ = semaphore_state::too_many();
    return true;
  }

  result<permit> finish() noexcept {
    if (!take()) return std::unexpected(*failure_);
    return permit(std::static_pointer_cast<semaphore_state>(state_), units_);
  }

 private:
  semaphore_state& state() const noexcept { return static_cast<semaphore_state&>(*state_); }
  bool attempt() noexcept override { return state().take(units_); }
  void give_back() noexcept override { state().available += units_; }

  std::size_t units_;
};

}  // namespace detail

/// A number of units that tasks on any loops take in turn, first come, first served. With one unit
/// it is a lock. Any thread may use it, and its copies are the same semaphore.
class semaphore {
 public:
  explicit semaphore(std::size_t units)
      : state_(std::make_shared<detail::semaphore_state>(units)) {}
  // No moves, which would leave a handle without a semaphore.
  semaphore(const semaphore&) = default;
  semaphore& operator=(const semaphore&) = default;

  /// Yields `result<permit>`. More units than it has in all fail with `errc::too_large`.
  detail::semaphore_wait acquire(std::size_t units = 1) const noexcept { return {state_, units}; }

  /// The same, but it fails with `errc::would_block` rather than wait or pass those who do.
  [[nodiscard]] result<permit> try_acquire(std::size_t units = 1) const noexcept {
    if (units > state_->total) return std::unexpected(detail::semaphore_state::too_many());
    if (!state_->update([&] { return !state_->anyone_waits(0) && state_->take(units); }))
      return std::unexpected(errc::would_block);
    return permit(state_, units);
  }

  std::size_t available() const noexcept {
    return state_->update([this] { return state_->available; });
  }

 private:
  std::shared_ptr<detail::semaphore_state> state_;
};

}  // namespace rdmio
