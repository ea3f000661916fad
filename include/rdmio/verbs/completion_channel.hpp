#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>

#include <cstdint>
#include <optional>

namespace rdmio::detail {
struct completion_channel_state;
}

namespace rdmio::verbs {

class device;

/// Says that an armed queue fired and is no longer armed. It may turn out to be empty.
struct completion_event {
  const ibv_cq* queue = nullptr;  ///< To compare with `native()`: the queue may be gone by now.
  std::uint64_t tag = 0;          ///< From the queue's options.
};

/// Lets a thread sleep until one of several completion queues has work. Keeps its device alive.
/// Thread-safe. Attach queues and fetch events only through this layer, which counts them.
class completion_channel : public owner<ibv_comp_channel, detail::completion_channel_state> {
 public:
  completion_channel() = default;

  [[nodiscard]] static result<completion_channel> create(const device& parent);

  /// Readable when an event is pending. Non-blocking and close-on-exec.
  int fd() const noexcept { return native()->fd; }
  /// The next event, or nothing if none is pending. It needs no acknowledgement.
  [[nodiscard]] result<std::optional<completion_event>> next_event() const;

 private:
  using owner::owner;
};

}  // namespace rdmio::verbs
