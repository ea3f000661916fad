#pragma once

#include <rdma/rdma_cma.h>
#include <rdmio/verbs/cm_id.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rdmio::verbs {

/// The usual values of a REJECTED event's status on InfiniBand and RoCE.
inline constexpr int reject_no_listener = 8;
inline constexpr int reject_stale_connection = 10;
inline constexpr int reject_by_peer = 28;

/// A connection-manager event, copied and already acknowledged.
struct cm_event {
  rdma_cm_event_type type{};
  /// 0, a negative errno, or for REJECTED on InfiniBand and RoCE a positive reject reason.
  int status = 0;
  /// Whose event it is; for CONNECT_REQUEST, the listener's. Compare the handle with `native()`,
  /// and never follow it.
  const rdma_cm_id* id = nullptr;
  std::uint64_t tag = 0;
  /// For CONNECT_REQUEST, the id to accept or reject. Dropping it turns the peer down.
  cm_id new_id;
  /// The peer's values, mirrored: `responder_resources` is what it asks of this end, and
  /// `initiator_depth` is the most that this end may use.
  connection_parameters parameters;
  /// Padded with zeros on InfiniBand and RoCE.
  std::vector<std::byte> private_data;
};

}  // namespace rdmio::verbs
