#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "wire/rdma_codec.hpp"

// The records that set up a queue pair over a socket, for verbs://. docs/protocol.md describes
// them.

namespace rdmio::detail {

enum class fabric_kind : std::uint8_t { infiniband = 0, roce_v1 = 1, roce_v2 = 2 };
using gid_bytes = std::array<std::uint8_t, 16>;

/// How packets find a port.
struct port_address {
  fabric_kind fabric = fabric_kind::infiniband;
  /// Whether packets need a global route header, as on RoCE they always do.
  bool routed = false;
  std::uint16_t lid = 0;
  gid_bytes gid{};

  bool operator==(const port_address&) const = default;
};

/// Queue-pair numbers and sequence numbers have 24 bits.
inline constexpr std::uint32_t largest_pair_number = 0xffffff;

/// A partition key's top bit marks a full member. Two limited members cannot talk to each other.
inline constexpr std::uint16_t full_member = 0x8000;
inline constexpr std::uint16_t default_pkey = 0xffff;
/// 0 for an unused key.
constexpr unsigned partition_of(unsigned pkey) noexcept { return pkey & (full_member - 1U); }

/// What each end says about its queue pair.
struct verbs_offer {
  port_address port;
  /// The port's, as verbs numbers them.
  std::uint8_t mtu = IBV_MTU_256;
  /// Reads and atomics in flight: those that this end serves, and those that it starts.
  std::uint8_t reads_served = 1;
  std::uint8_t reads_started = 1;
  std::uint32_t pair_number = 0;
  std::uint32_t first_psn = 0;
  std::uint16_t pkey = default_pkey;
  rdma_offer link;

  bool operator==(const verbs_offer&) const = default;
};

enum class record_kind : std::uint8_t { offer = 0, ready = 1, refusal = 2 };

struct record_start {
  static constexpr std::size_t size = 8;
  static constexpr std::size_t longest_body = 1024;

  record_kind kind = record_kind::offer;
  std::uint16_t body_size = 0;

  bool operator==(const record_start&) const = default;
};

std::vector<std::byte> encode(const record_start& header);
result<record_start> decode_record_start(byte_view bytes);
/// The header, then the body.
std::vector<std::byte> encode_record(record_kind kind, byte_view body = {});

/// The body of an `offer`. That of a `refusal` is as in rdma_cm's reject.
std::vector<std::byte> encode(const verbs_offer& offer);
result<verbs_offer> decode_verbs_offer(byte_view body);

}  // namespace rdmio::detail
