#pragma once

#include <rdmio/operation.hpp>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace rdmio::detail {

class offloaded_call;

template <class Function>
as_result<std::invoke_result_t<Function&>> call_for_result(Function& function) {
  if constexpr (std::is_void_v<std::invoke_result_t<Function&>>) {
    std::invoke(function);
    return {};
  } else {
    return std::invoke(function);
  }
}

/// The part of an offloaded function that does not depend on its type.
class offload_request : public operation_node {
 public:
  explicit offload_request(scheduler& loop) noexcept : loop_(&loop) {}
  offload_request(offload_request&& other) noexcept : loop_(other.loop_) {}

  scheduler* home() const noexcept { return loop_; }
  void cancel(errc why) noexcept;

 protected:
  /// Has a worker thread call `work`. Returns whether the operation has finished.
  bool submit(errc stop, continuation work) noexcept;
  /// Returns once `work` is sure not to be running, now or later.
  void abandon() noexcept;

  /// Why it never ran.
  std::optional<error> refusal_;

 private:
  void make_ready() noexcept { loop_->make_ready(*this); }

  scheduler* loop_;
  // Shared with the thread, which may be about to look at it.
  std::shared_ptr<offloaded_call> call_;
};

template <class Function>
class [[nodiscard]] offload_operation
    : public awaitable<offload_operation<Function>, offload_request> {
 public:
  using result_type = as_result<std::invoke_result_t<Function&>>;

  offload_operation(scheduler& loop, Function function)
      : awaitable<offload_operation, offload_request>(loop), function_(std::move(function)) {}
  offload_operation(offload_operation&&) = default;
  ~offload_operation() { this->abandon(); }

  bool start(const start_context& context) noexcept {
    return this->submit(context.stop, continuation::to<&offload_operation::call>(this));
  }

  result_type finish() {
    if (thrown_) std::rethrow_exception(thrown_);
    if (!outcome_) return std::unexpected(this->refusal_.value_or(errc::cancelled));
    return std::move(*outcome_);
  }

 private:
  void call() noexcept {
    try {
      outcome_.emplace(call_for_result(function_));
    } catch (...) {
      thrown_ = std::current_exception();
    }
  }

  Function function_;
  std::optional<result_type> outcome_;
  std::exception_ptr thrown_;
};

}  // namespace rdmio::detail
