#pragma once

#include <rdmio/verbs/device.hpp>

#include <optional>

#include "wire/verbs_codec.hpp"

// InfiniBand's partitions, for queue pairs that are connected by hand.

namespace rdmio::detail {

/// An entry of a port's partition table.
struct partition {
  std::uint16_t index = 0;
  std::uint16_t pkey = default_pkey;
};

/// The first entry of a full member, or else of a limited one. With `wanted`, only among that
/// partition's.
result<partition> choose_partition(const verbs::device& device, std::uint8_t port,
                                   std::optional<unsigned> wanted = std::nullopt);

/// Fails if ports with these keys would drop each other's packets.
result<void> check_partitions(std::uint16_t one, std::uint16_t other);

}  // namespace rdmio::detail
