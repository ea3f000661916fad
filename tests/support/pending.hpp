#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/oneshot.hpp>

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

namespace rdmio::test {

/// How long a test waits, on its loop's clock, for something that must happen.
inline constexpr duration patience = std::chrono::seconds(60);

/// Runs `owner` until `signal` is set. Throws, and so fails the test, after `patience`.
void run_until_set(loop& owner, oneshot<>& signal);

/// An operation that has been started, for a test that is not a coroutine to look at.
template <class Result>
class pending {
 public:
  template <operation Operation>
  pending(loop& owner, Operation work) : loop_(&owner) {
    // A task learns its loop from whoever starts it, and here that is no loop.
    if constexpr (requires { work.set_home(*owner.yield().home()); }) {
      work.set_home(*owner.yield().home());
    }
    std::move(work).stop_on(state_->stop.get_token()).then(finisher{state_});
  }

  bool done() const noexcept { return state_->outcome.has_value(); }
  /// Takes effect on the loop's next turn.
  void cancel() { state_->stop.request_stop(); }

  /// Runs the loop until the operation has completed. Call it once.
  Result wait() {
    if (!done()) run_until_set(*loop_, state_->finished);
    return std::move(*state_->outcome);
  }

 private:
  struct state {
    std::optional<Result> outcome;
    oneshot<> finished;
    std::stop_source stop;
  };

  struct finisher {
    void operator()(Result outcome) const {
      target->outcome.emplace(std::move(outcome));
      target->finished.sender().set();
    }

    std::shared_ptr<state> target;
  };

  loop* loop_;
  // Shared with the callback, since a test may end before its operation does.
  std::shared_ptr<state> state_ = std::make_shared<state>();
};

template <operation Operation>
pending(loop&, Operation) -> pending<typename Operation::result_type>;

}  // namespace rdmio::test
