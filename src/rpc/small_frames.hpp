#pragma once

#include "api/connection_access.hpp"

namespace rdmio::detail {

/// Has `fill` write a frame straight into the transport's memory. False if that would have to wait,
/// or if the frame is large enough for a part of it to move without a copy.
template <class Fill>
bool send_small_frame(connection& peer, std::size_t size, bool independent, Fill fill) noexcept {
  connection_core& core = connection_access::core(peer);
  if (size >= least_zero_copy || !core.is_open()) return false;
  sender& lane = core.output();
  // A plain message waits at the peer for those that are being fetched.
  if (independent && !lane.rendezvous().all_fetched()) return false;
  return lane.fill_at_once(size, fill) ||
         (lane.make_room_for(size) && lane.fill_at_once(size, fill));
}

}  // namespace rdmio::detail
