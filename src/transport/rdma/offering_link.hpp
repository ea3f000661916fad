#pragma once

#include "transport/rdma/pair_link.hpp"
#include "wire/rdma_codec.hpp"

namespace rdmio::detail {

/// A link that is set up by an exchange of `rdma_offer`s, over `rdma://` or `verbs://`.
class offering_link : public pair_link {
 public:
  /// For frames, or for bulk data.
  static link_ptr make(device_context& home, const link_settings& settings, link_events& events,
                       bool for_bulk);

  /// Makes the queue pair and posts the first receives. It takes `line` unless it fails before
  /// that.
  virtual result<void> prepare(control_channel& line, const link_settings& settings) = 0;
  const rdma_offer& offer() const noexcept { return offer_; }
  /// The connecting end may send at once. The accepting end waits for the first packet, as iWARP
  /// requires.
  virtual void start(const rdma_offer& peer, bool connected) = 0;

 protected:
  using pair_link::pair_link;

  /// Fills the offer, for at most `depth` receives. Yields the deepest queue that the card has.
  result<std::uint32_t> make_offer(const control_channel& line, std::uint32_t depth,
                                   std::size_t packet_size);

  rdma_offer offer_;
};

}  // namespace rdmio::detail
