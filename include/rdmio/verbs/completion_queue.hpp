#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmio::detail {
[[gnu::cold]] error poll_failure(int status) noexcept;
}  // namespace rdmio::detail

namespace rdmio::verbs {

class completion_channel;
class device;

struct completion_queue_options {
  /// An overrun kills the queue and all its queue pairs, so cover their whole send and receive
  /// depths: unsignalled requests complete too when they fail or are flushed.
  std::uint32_t capacity = 256;
  /// Where events go after `arm()`. Without one the queue can only be polled.
  const completion_channel* channel = nullptr;
  /// Comes back in each `completion_event`.
  std::uint64_t tag = 0;
  /// The interrupt vector, taken modulo the device's number of them.
  std::uint32_t vector = 0;
};

/// Keeps its device and channel alive. Thread-safe.
class completion_queue : public owner<ibv_cq> {
 public:
  completion_queue() = default;

  [[nodiscard]] static result<completion_queue> create(
      const device& parent, const completion_queue_options& options = {});

  /// What the device gave, which may be more than was asked for.
  std::uint32_t capacity() const noexcept { return static_cast<std::uint32_t>(native()->cqe); }

  /// Moves completions to the front of `into`, which holds at most INT_MAX, and counts them. Of a
  /// failed one only `wr_id`, `status`, `qp_num` and `vendor_err` are defined.
  [[nodiscard]] result<std::size_t> poll(std::span<ibv_wc> into) const noexcept {
    const int count = ibv_poll_cq(native(), static_cast<int>(into.size()), into.data());
    if (count < 0) [[unlikely]] {
      return std::unexpected(detail::poll_failure(count));
    }
    return static_cast<std::size_t>(count);
  }

  /// Asks for one event at the next completion. Those already queued raise none, so poll until
  /// the queue is empty after arming and before sleeping.
  [[nodiscard]] result<> arm() const;

 private:
  using owner::owner;
};

}  // namespace rdmio::verbs
