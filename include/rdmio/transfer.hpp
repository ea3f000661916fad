#pragma once

#include <rdmio/detail/language.hpp>

#include <cstddef>
#include <cstdint>

namespace rdmio {

/// What a peer may do through a window. Combine them with `|`. The numbers never change.
enum class rights : std::uint8_t { none = 0, read = 1, write = 2, read_write = 3, atomic = 4 };

constexpr rights operator|(rights one, rights other) noexcept {
  return static_cast<rights>(static_cast<std::uint8_t>(one) | static_cast<std::uint8_t>(other));
}

constexpr rights operator&(rights one, rights other) noexcept {
  return static_cast<rights>(static_cast<std::uint8_t>(one) & static_cast<std::uint8_t>(other));
}

constexpr rights& operator|=(rights& one, rights other) noexcept { return one = one | other; }
constexpr rights& operator&=(rights& one, rights other) noexcept { return one = one & other; }

/// One range of a batch. The offsets count from the start of the view and of the window.
struct transfer {
  std::size_t local_offset = 0;
  std::uint64_t remote_offset = 0;
  std::size_t size = 0;
};

namespace detail {
enum class transfer_kind : std::uint8_t { read, write, fetch_add, compare_swap };
}  // namespace detail

}  // namespace rdmio
