#pragma once

#include <rdmio/detail/language.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

// The layout that all frames share. It is here because callers compile in the sending of a message.

namespace rdmio::detail {

inline constexpr std::size_t frame_header_size = 8;

/// With its header and the padding that keeps the next frame aligned.
constexpr std::size_t frame_size(std::size_t payload) noexcept {
  return (frame_header_size + payload + 7) & ~std::size_t{7};
}

/// Writes the header and the padding, and returns where the payload goes.
RDMIO_INLINE inline std::byte* start_frame(std::byte* at, std::uint64_t header,
                                           std::size_t payload) noexcept {
  if constexpr (std::endian::native == std::endian::big) header = std::byteswap(header);
  // Padding must not carry what the buffer held before.
  if (!__builtin_constant_p(payload) || payload % 8 != 0)
    std::memset(at + frame_size(payload) - 8, 0, 8);
  std::memcpy(at, &header, frame_header_size);
  return at + frame_header_size;
}

}  // namespace rdmio::detail
