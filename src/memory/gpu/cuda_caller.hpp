#pragma once

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "memory/gpu/cuda_driver.hpp"

namespace rdmio::detail::cuda {

/// Makes driver calls in one context, and leaves the calling thread as it was.
struct caller {
  /// `work` returns an `answer`.
  template <class Work>
  answer run(Work work) const noexcept {
    // The context and all that is in it are the parent's.
    if (made.inherited()) return {status::not_initialized, api.context_push.symbol};
    if (const answer pushed = api.context_push(handle); !pushed) return pushed;
    // In the default mode, even a query spoils a graph that another thread is capturing.
    capture_mode mode = capture_mode::relaxed;
    answer outcome = api.exchange_capture_mode(&mode);
    if (outcome) {
      outcome = work();
      api.exchange_capture_mode(&mode);
    }
    context popped = nullptr;
    api.context_pop(&popped);
    return outcome;
  }

  template <class Signature, class... Arguments>
  answer ask(const entry<Signature>& function, Arguments... arguments) const noexcept {
    return run([&] { return function(arguments...); });
  }

  std::unexpected<error> failed(answer outcome) const noexcept {
    return failure(api.explain(outcome, number));
  }

  result<void> check(answer outcome) const noexcept {
    if (!outcome) return failed(outcome);
    return {};
  }

  const driver& api;
  context handle;
  int number;
  fork_mark made{};
};

}  // namespace rdmio::detail::cuda
