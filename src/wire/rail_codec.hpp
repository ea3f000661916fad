#pragma once

#include <optional>
#include <vector>

#include "base/ip_address.hpp"
#include "wire/frame.hpp"

// The payloads of the frames for rails. docs/protocol.md describes them.

namespace rdmio::detail {

inline constexpr unsigned most_rails = 16;

/// Where an end takes new paths and rails.
struct join_address {
  ip_address::bytes host{};
  std::uint16_t port = 0;
  /// The same for all addresses of one port of a card. That of the first path is 0.
  std::uint8_t card = 0;
  /// It is TCP, for a connection that began on RDMA.
  bool fallback = false;
  /// The port's rate, or 0.
  std::uint16_t gigabits = 0;

  bool operator==(const join_address&) const = default;
};

/// An `addresses` frame, and a part of a `hello`.
struct join_addresses {
  /// So many fit a `hello` beside the longest greeting.
  static constexpr std::size_t most_entries = 44;

  /// The most that this end uses.
  std::uint8_t rails = 1;
  std::vector<join_address> entries;

  bool operator==(const join_addresses&) const = default;
};

std::vector<std::byte> encode(const join_addresses& said);
std::optional<join_addresses> decode_join_addresses(byte_view bytes);

/// A rail is named by its slot, from 1, and by how many the slot has had before.
struct rail_id {
  static constexpr unsigned generations = 16;

  static rail_id decode(std::uint64_t word) noexcept {
    return {static_cast<unsigned>(word % most_rails),
            static_cast<unsigned>(word / most_rails % generations)};
  }
  std::uint64_t encode() const noexcept { return slot + generation * most_rails; }

  unsigned slot = 0;
  unsigned generation = 0;
};

/// A `fence` frame: for each slot, how many of its rails an end has stopped.
struct fence_counts {
  unsigned of(unsigned slot) const noexcept { return word >> 4 * slot & 15; }
  void advance(unsigned slot) noexcept {
    word ^= std::uint64_t{of(slot) ^ (of(slot) + 1) % rail_id::generations} << 4 * slot;
  }

  std::uint64_t word = 0;
};

/// The id of the window through which rails reach a piece of an offered message.
constexpr std::uint64_t window_for_piece(std::uint64_t piece_id) noexcept {
  return piece_id | std::uint64_t{1} << 63;
}

}  // namespace rdmio::detail
