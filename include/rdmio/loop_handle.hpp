#pragma once

#include <rdmio/detail/language.hpp>

#include <functional>
#include <memory>
#include <utility>

namespace rdmio {

namespace detail {
class inbox;
class loop_core;
}  // namespace detail

/// A way to reach a loop from any thread. It may be copied freely, and may outlive the loop.
class loop_handle {
 public:
  loop_handle() = default;

  /// Has the loop call `work`, in the order of posting. Returns false if the loop is gone.
  /// A loop that is destroyed first destroys `work` without calling it.
  bool post(std::move_only_function<void()> work) const;

 private:
  friend detail::loop_core;
  explicit loop_handle(std::shared_ptr<detail::inbox> target) noexcept
      : inbox_(std::move(target)) {}

  std::shared_ptr<detail::inbox> inbox_;
};

}  // namespace rdmio
