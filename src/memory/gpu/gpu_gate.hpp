#pragma once

#include "memory/gpu/gpu_copier.hpp"

namespace rdmio::detail {

struct gpu_access {
  /// Null if there is nothing to wait for.
  static result<std::shared_ptr<gpu_event>> record(gpu& device, gpu_stream work) noexcept;
  static void* handle(gpu_stream named) noexcept { return named.handle_; }
  static std::shared_ptr<gpu_event>& event(gpu_fence& fence) noexcept { return fence.event_; }
};

/// Keeps an operation from a GPU's memory until the program's work on it has ended, and the loop
/// has its streams there.
class gpu_gate {
 public:
  /// For the operation that is starting. `on_change` is called once it has opened or failed, unless
  /// it is open at once.
  result<void> close(loop_core& loop, gpu& device, continuation on_change) noexcept;
  result<void> close(loop_core& loop, gpu& device, std::shared_ptr<gpu_event> fence,
                     continuation on_change) noexcept;

  result<bool> is_open() const noexcept {
    if (!order_) return true;
    if (!order_->is_done()) return false;
    if (!order_->outcome) return std::unexpected(order_->outcome.error());
    return true;
  }

 private:
  order_ptr order_;
};

}  // namespace rdmio::detail
