#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/operation.hpp>

namespace rdmio::detail {

/// What a new buffer holds.
enum class contents : bool { zeros, anything };

struct allocation_request : waiting_node<buffer> {
  allocation_request(scheduler& owner, std::size_t wanted, contents holding) noexcept
      : loop(&owner), size(wanted), initial(holding) {}
  allocation_request(allocation_request&&) noexcept = default;
  ~allocation_request() { cancel(errc::cancelled); }

  scheduler* home() const noexcept { return loop; }
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;

  scheduler* loop;
  std::size_t size;
  contents initial;
  buffer_pool* pool = nullptr;
};

class [[nodiscard]] allocation_operation
    : public awaitable<allocation_operation, allocation_request> {
 public:
  using awaitable::awaitable;
};

}  // namespace rdmio::detail
