#pragma once

#include <rdmio/task.hpp>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace rdmio {

namespace detail {
class inbox;
class loop_core;

/// Leaves the outcome with a thread that waits until this frame has gone.
template <class Work, class Result>
task<> run_for_thread(Work& work, std::optional<Result>& outcome, std::exception_ptr& thrown) {
  try {
    auto made = [&work] {
      if constexpr (operation<Work>) {
        return std::move(work);
      } else {
        return work();
      }
    }();
    if constexpr (std::is_void_v<typename decltype(made)::result_type>) {
      co_await made;
      outcome.emplace();
    } else {
      outcome.emplace(co_await made);
    }
  } catch (...) {
    thrown = std::current_exception();
  }
}

template <class Work>
struct operation_of {
  using type = std::invoke_result_t<Work&>;
};
template <operation Work>
struct operation_of<Work> {
  using type = Work;
};

}  // namespace detail

/// A way to reach a loop from any thread. It may be copied freely, and may outlive the loop.
class loop_handle {
 public:
  loop_handle() = default;

  /// Has the loop call `work`, in the order of posting. Returns false if the loop is gone.
  /// A loop that is destroyed first destroys `work` without calling it.
  bool post(std::move_only_function<void()> work) const;

  /// Runs `work` on the loop, and blocks this thread until it has finished. `work` is an operation,
  /// or a callable that the loop calls for one, which is the way to use what belongs to the loop's
  /// thread. It may borrow from the caller. Returns its value as a `result`, or rethrows what it
  /// throws. It is `errc::closed` if the loop is destroyed first. On a thread that is running this
  /// loop it throws `std::logic_error`.
  template <detail::spawnable Work>
  [[nodiscard]] auto run(Work work) const {
    using result_type = detail::as_result<typename detail::operation_of<Work>::type::result_type>;
    std::optional<result_type> outcome;
    std::exception_ptr thrown;
    run_and_wait(detail::run_for_thread(work, outcome, thrown));
    if (thrown) std::rethrow_exception(thrown);
    if (outcome) return std::move(*outcome);
    return result_type(std::unexpect, errc::closed, "the loop has been destroyed");
  }

 private:
  friend detail::loop_core;
  explicit loop_handle(std::shared_ptr<detail::inbox> target) noexcept
      : inbox_(std::move(target)) {}

  /// Returns once the task has been destroyed, whether or not it has run.
  void run_and_wait(task<> work) const;

  std::shared_ptr<detail::inbox> inbox_;
};

}  // namespace rdmio
