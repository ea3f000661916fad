#pragma once

#include <rdmio/detail/connection_operations.hpp>

namespace rdmio::detail {

/// A receive into several places of one GPU.
class [[nodiscard]] scatter_operation : public awaitable<scatter_operation, receive_request>,
                                        public gpu_ordered<scatter_operation> {
 public:
  using result_type = result<std::size_t>;

  scatter_operation(receive_lane& source, std::span<const memory_view> places) noexcept;
  scatter_operation(scatter_operation&&) noexcept = default;
  ~scatter_operation() {
    // While the places still exist.
    if (waiting) [[unlikely]]
      abandon();
  }

  static bool gives_back() noexcept { return true; }

  bool start(const start_context& context) noexcept;
  result_type finish() noexcept;

 private:
  result<void> list(std::span<const memory_view> places);

  result<void> listed_;
  std::vector<transfer> runs_;
  std::vector<block_share> shares_;
};

}  // namespace rdmio::detail
