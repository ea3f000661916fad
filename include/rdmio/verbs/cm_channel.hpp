#pragma once

#include <rdma/rdma_cma.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/cm_event.hpp>
#include <rdmio/verbs/owner.hpp>

#include <optional>

namespace rdmio::detail {
struct cm_channel_state;
}

namespace rdmio::verbs {

/// Delivers the events of its ids. Keep fetching them: parts of the handshake run inside
/// `next_event`. Thread-safe.
class cm_channel : public owner<rdma_event_channel, detail::cm_channel_state> {
 public:
  cm_channel() = default;

  /// A host without RDMA gives `errc::no_device`.
  [[nodiscard]] static result<cm_channel> create();

  /// Readable when an event is pending. Non-blocking and close-on-exec.
  int fd() const noexcept { return native()->fd; }
  /// The next event, or nothing if none is pending.
  [[nodiscard]] result<std::optional<cm_event>> next_event() const noexcept;

 private:
  using owner::owner;
};

}  // namespace rdmio::verbs
