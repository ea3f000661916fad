#pragma once

#include <rdmio/task.hpp>

#include <utility>

namespace rdmio {
namespace detail {

template <class Operation>
class [[nodiscard]] shielded : public awaitable<shielded<Operation>> {
 public:
  using result_type = typename Operation::result_type;
  static constexpr bool holds_value = Operation::holds_value;
  static constexpr bool may_be_request = Operation::may_be_request;

  explicit shielded(Operation&& work) : work_(std::move(work)) {}

  scheduler* home() const noexcept { return work_.home(); }
  bool is_request() const noexcept { return work_.is_request(); }
  bool gives_back() const noexcept { return work_.gives_back(); }

  bool start(start_context context) {
    context.stop = {};
    if (work_.start(context)) return true;
    work_.next = continuation::to<&shielded::finished>(this);
    return false;
  }

  static void cancel(errc /*why*/) noexcept {}
  result_type finish() { return work_.finish(); }

 private:
  void finished() { this->next(); }

  Operation work_;
};

}  // namespace detail

/// Runs `work` to its end even if the task that awaits it is cancelled, or has been. It is for
/// clean-up, and so may outlast that task's deadline: give `work` a `timeout` of its own. It is an
/// operation, or a callable that returns one. Destroying the task still destroys it.
template <detail::spawnable Work>
auto shield(Work work) {
  if constexpr (operation<Work>) {
    return detail::shielded<Work>(std::move(work));
  } else {
    return shield(detail::call_and_yield(std::move(work)));
  }
}

}  // namespace rdmio
