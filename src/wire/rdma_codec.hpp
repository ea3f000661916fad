#pragma once

#include <rdmio/error.hpp>
#include <rdmio/verbs/work_request.hpp>

#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "memory/block.hpp"

// What RDMA adds below the frames: rdma_cm's private data, and the header of each SEND.
// docs/protocol.md describes both.

namespace rdmio::detail {

/// Receive buffers are small, or of the one large size that their owner names in its offer.
inline constexpr std::uint8_t small_class = size_class_for(std::size_t{2} << 10);
inline constexpr std::uint8_t largest_class = size_class_for(std::size_t{1} << 20);
/// Each end starts with this many small receives, and never has fewer receives.
inline constexpr std::uint32_t least_receives = 4;
inline constexpr std::uint32_t most_receives = 4096;

/// What each end says about itself when connecting and accepting.
struct rdma_offer {
  /// On RoCE the smaller of the port's MTU and the path's, as verbs numbers them. Else 0.
  std::uint8_t mtu = 0;
  std::uint8_t large_class = small_class;
  std::uint16_t receive_depth = least_receives;
  /// The largest SEND that the card takes.
  std::uint32_t max_packet = 0;
  /// A byte that the peer may read to see that this end's card is there.
  std::uint64_t probe_address = 0;
  std::uint32_t probe_key = 0;
  /// Whether the queue pair is for bulk data, and not for frames.
  bool for_bulk = false;
  /// A byte that the peer may write, to flush its own card's writes to a GPU.
  std::uint64_t flush_address = 0;
  std::uint32_t flush_key = 0;
  /// For bulk data: whether it can send and receive padded pieces.
  bool pads = false;

  bool operator==(const rdma_offer&) const = default;
};

std::vector<std::byte> encode(const rdma_offer& offer);
result<rdma_offer> decode_rdma_offer(byte_view private_data);

/// The private data of a reject. The message is cut to fit. `mtu` is the largest that the server
/// takes, if the client's was too large.
std::vector<std::byte> encode_rdma_refusal(const error& cause, std::uint8_t mtu = 0);
/// Nothing if the data is not ours.
std::optional<error> decode_rdma_refusal(byte_view private_data);
/// 0 if the data names none.
std::uint8_t mtu_in_rdma_refusal(byte_view private_data) noexcept;

/// Receives that have been posted, oldest first.
struct credit_return {
  static constexpr std::uint32_t most = 32;

  std::uint32_t count = 0;
  /// Bit i says that the i-th is a large one.
  std::uint32_t large = 0;
};

struct packet_header {
  static constexpr std::size_t size = 8;
  /// The sender has more to send than small buffers carry well.
  static constexpr std::uint8_t wants_large = 1;
  /// The sender is idle, and asks for its receives to be used up so that it can take them back.
  static constexpr std::uint8_t wants_drain = 2;
  /// The sender has had to wait for credit.
  static constexpr std::uint8_t wants_more = 4;

  credit_return credits;
  std::uint8_t flags = 0;
  /// With credits: the low bits of how many packets have arrived in all.
  std::uint16_t arrived = 0;

  constexpr std::uint64_t encode() const noexcept {
    return credits.count | std::uint64_t{flags} << 8 | std::uint64_t{arrived} << 16 |
           std::uint64_t{credits.large} << 32;
  }

  static constexpr packet_header decode(std::uint64_t word) noexcept {
    return {{static_cast<std::uint32_t>(word & 0xff), static_cast<std::uint32_t>(word >> 32)},
            static_cast<std::uint8_t>(word >> 8),
            static_cast<std::uint16_t>(word >> 16)};
  }
};

}  // namespace rdmio::detail
