#pragma once

#include <optional>

#include "base/bytes.hpp"

// What two processes on one host say to copy from GPU to GPU. docs/protocol.md describes it.

namespace rdmio::detail {

/// The number in a `gpu_ring` frame. Its flags only ever get set.
struct ring_state {
  constexpr std::uint64_t encode() const noexcept {
    return released | std::uint64_t{passed} << 32 | std::uint64_t{mapped} << 33 |
           std::uint64_t{failed} << 34;
  }
  static constexpr ring_state decode(std::uint64_t word) noexcept {
    return {static_cast<std::uint32_t>(word), (word >> 32 & 1) != 0, (word >> 33 & 1) != 0,
            (word >> 34 & 1) != 0};
  }
  bool operator==(const ring_state&) const = default;

  /// A bit for each of the peer's slots, which toggles when this end has finished with it.
  std::uint32_t released = 0;
  /// This end has passed the file of its slots; has mapped the peer's; can use neither.
  bool passed = false;
  bool mapped = false;
  bool failed = false;
};

/// Stands in a frame for bytes that lie at the start of one of its sender's slots.
struct slot_reference {
  static constexpr std::size_t wire_size = 8;
  static constexpr std::size_t slots = 32;
  static constexpr std::size_t slot_size = std::size_t{512} << 10;

  void encode(std::byte* to) const noexcept { store(to, slot | std::uint64_t{size} << 32); }
  static std::optional<slot_reference> decode(byte_view payload) noexcept {
    auto word = payload.size() == wire_size ? load<std::uint64_t>(payload.data()) : 0;
    // Read once, since a peer on shm can still change it.
    asm volatile("" : "+r"(word));
    const slot_reference named{static_cast<std::uint32_t>(word),
                               static_cast<std::uint32_t>(word >> 32)};
    const bool sound = named.slot < slots && named.size > 0 && named.size <= slot_size;
    return sound ? std::optional(named) : std::nullopt;
  }

  std::uint32_t slot = 0;
  std::uint32_t size = 0;
};

}  // namespace rdmio::detail
