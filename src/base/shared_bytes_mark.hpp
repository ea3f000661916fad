#pragma once

#include <cstdint>

namespace rdmio::detail {

/// As the upper half of a request's id, it tells the simulator that others may change the request's
/// bytes meanwhile, as they may those that a peer READs or WRITEs.
inline constexpr std::uint32_t shared_bytes_mark = 0x4b4c'5542;

constexpr bool has_shared_bytes(std::uint64_t wr_id) noexcept {
  return wr_id >> 32 == shared_bytes_mark;
}

}  // namespace rdmio::detail
