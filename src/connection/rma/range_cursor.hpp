#pragma once

#include <rdmio/transfer.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.hpp"

namespace rdmio::detail {

/// Copies between a run of bytes and scattered ranges, whose places are `Offset` from a base.
template <auto Offset>
struct range_cursor {
  void gather(const std::byte* base, std::span<std::byte> to) noexcept {
    if (ranges.front().size >= short_range) return gather_directly(base, to);
    for (staging hot; !to.empty(); to = to.subspan(std::min(to.size(), hot.size()))) {
      const std::span part(hot.data(), std::min(to.size(), hot.size()));
      gather_directly(base, part);
      copy_bytes(to.data(), part);
    }
  }

  void scatter(std::byte* base, byte_view from) noexcept {
    walk<true>(base, from.size(), [&](std::size_t place, std::size_t done, std::size_t size) {
      std::memcpy(base + place, &from[done], size);
    });
  }

  void skip(std::size_t size) noexcept {
    for (offset += size; !ranges.empty() && offset >= ranges.front().size;
         ranges = ranges.subspan(1))
      offset -= ranges.front().size;
  }

  /// Has `copy` move the next `total` bytes, given each run's place, offset among them and size.
  template <bool Writes, class Copy>
  void walk(const std::byte* base, std::size_t total, Copy copy) noexcept {
    constexpr std::size_t ahead = 8;
    for (std::size_t i = 1; i < std::min(ahead, ranges.size()); ++i)
      prefetch<Writes>(base, ranges[i]);
    for (std::size_t done = 0; done < total;) {
      if (ranges.size() > ahead) prefetch<Writes>(base, ranges[ahead]);
      const transfer& next = ranges.front();
      const std::size_t size = std::min(next.size - offset, total - done);
      copy(next.*Offset + offset, done, size);
      done += size;
      offset += size;
      if (offset < next.size) break;
      ranges = ranges.subspan(1);
      offset = 0;
    }
  }

  /// What is left, and how far into the first of those it has got.
  std::span<const transfer> ranges;
  std::size_t offset = 0;

 private:
  /// One long copy into lines that another core has read is several times faster than many short
  /// ones.
  static constexpr std::size_t short_range = 4096;
  using staging = std::array<std::byte, std::size_t{16} << 10>;

  void gather_directly(const std::byte* base, std::span<std::byte> to) noexcept {
    walk<false>(base, to.size(), [&](std::size_t place, std::size_t done, std::size_t size) {
      std::memcpy(&to[done], base + place, size);
    });
  }

  template <bool Writes>
  static void prefetch(const std::byte* base, const transfer& range) noexcept {
    // Within a range the processor soon does that by itself.
    const std::size_t size = std::min<std::size_t>(range.size, 512);
    for (std::size_t line = 0; line < size; line += 64)
      __builtin_prefetch(base + range.*Offset + line, Writes);
  }
};

using local_cursor = range_cursor<&transfer::local_offset>;
using remote_cursor = range_cursor<&transfer::remote_offset>;

}  // namespace rdmio::detail
