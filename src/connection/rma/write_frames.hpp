#pragma once

#include "connection/rma/transfer_job.hpp"

namespace rdmio::detail {

/// So that the peer can answer some of a write to a GPU while the rest is on its way.
inline constexpr std::size_t answer_interval = most_staged_writes / 8;

/// The next few ranges of a batch.
struct short_ranges {
  /// As many as a list of at most `room` bytes takes, with their bytes if it `encloses` those.
  /// They have at most `most` bytes.
  short_ranges(const transfer_job& job, std::size_t room, bool encloses,
               std::size_t most = SIZE_MAX) noexcept {
    std::size_t count = 0;
    for (const transfer& each : job.ranges) {
      if (job.offset > 0 || count == range_list::most || each.size > range_list::longest ||
          range_list::wire_size(count + 1) + (encloses ? bytes + each.size : 0) > room ||
          bytes + each.size > most)
        break;
      bytes += each.size;
      ++count;
    }
    ranges = job.ranges.first(count);
  }

  explicit operator bool() const noexcept { return ranges.size() > 1; }

  std::span<const transfer> ranges;
  std::size_t bytes = 0;
};

/// Writes one frame with the job's next bytes, and returns their number. Nothing if there is no
/// room, or they have yet to come from their GPU.
std::optional<std::size_t> write_next(transfer_job& job, link& out, std::uint8_t flags) noexcept;

}  // namespace rdmio::detail
