#include "connection/rma/write_frames.hpp"

#include "connection/gpu/staged_source.hpp"
#include "connection/rma/range_cursor.hpp"

namespace rdmio::detail {
namespace {

/// Counts so much of the job as written, and returns the flag for that frame.
std::uint8_t ask_if_due(transfer_job& job, std::size_t bytes, std::size_t ranges,
                        bool last) noexcept {
  if (job.writes_to_gpu()) job.unasked += bytes + ranges * staged_range_charge;
  return last || job.unasked >= answer_interval ? served_request::last_of_write : 0;
}

// Each of the next three writes one frame with the job's next bytes, and returns their number.
// For a job on a GPU, those are at the start of `staged`.

std::size_t fill_write(transfer_job& job, link& out, std::uint8_t flags,
                       byte_view staged) noexcept {
  const std::size_t room = std::min(payload_room(out), max_frame_payload);
  const std::size_t most = staged.empty() ? SIZE_MAX : staged.size();
  const auto start = [&](std::size_t header, std::size_t bytes, std::size_t ranges) {
    flags |= ask_if_due(job, bytes, ranges, job.exhausted());
    return start_frame(out.cursor(),
                       {static_cast<std::uint32_t>(header + bytes), frame_type::write, flags});
  };
  if (const short_ranges next(job, room, true, most); next) {
    const std::size_t table = range_list::wire_size(next.ranges.size());
    local_cursor source{std::exchange(job.ranges, job.ranges.subspan(next.ranges.size()))};
    flags |= served_request::listed;
    std::byte* const payload = start(table, next.bytes, next.ranges.size());
    range_list::encode(payload, job.id, job.base, next.ranges);
    staged.empty() ? source.gather(job.local.data, {payload + table, next.bytes})
                   : copy_bytes(payload + table, staged.first(next.bytes));
    out.commit(frame_size(table + next.bytes));
    return next.bytes;
  }
  constexpr std::size_t header = served_request::write_header_size;
  const transfer piece = job.next_piece(std::min(room - header, most));
  std::byte* const payload = start(header, piece.size, 1);
  served_request{job.id, job.base + piece.remote_offset}.encode(payload, header);
  copy_bytes(payload + header,
             {staged.empty() ? job.local.data + piece.local_offset : staged.data(), piece.size});
  out.commit(frame_size(header + piece.size));
  return piece.size;
}

/// For a long range, straight from its memory. Nothing if there is no room.
std::optional<std::size_t> stream_write(transfer_job& job, link& out, std::uint8_t flags,
                                        byte_view staged) noexcept {
  constexpr std::size_t header = served_request::write_header_size;
  const transfer& range = job.ranges.front();
  const std::size_t size =
      std::min(range.size - job.offset, staged.empty() ? link::max_direct_size : staged.size());
  const bool last = job.offset + size == range.size &&
                    std::ranges::none_of(job.ranges.subspan(1), &transfer::size);
  const std::size_t unasked = job.unasked;
  flags |= served_request::streamed;
  flags |= ask_if_due(job, size, 1, last);
  // Without its fragment this means nothing.
  served_request{job.id, job.base + range.remote_offset + job.offset}.encode(
      start_frame(out.cursor(), {header, frame_type::write, flags}), header);
  out.append(frame_size(header));
  const byte_view bytes(
      staged.empty() ? job.local.data + range.local_offset + job.offset : staged.data(), size);
  if (out.send_directly(bytes, fragment_of_write)) return job.next_piece(size).size;
  job.unasked = unasked;
  return std::nullopt;
}

/// For a whole chunk that lies in a slot.
std::optional<std::size_t> refer_write(transfer_job& job, link& out, std::uint8_t flags,
                                       slot_reference chunk) noexcept {
  constexpr std::size_t longest =
      range_list::wire_size(range_list::most) + slot_reference::wire_size;
  if (!out.reserve(frame_size(longest))) return std::nullopt;
  std::array<transfer, range_list::most> ranges;
  std::size_t count = 0;
  for (std::size_t left = chunk.size; left > 0; left -= ranges[count++].size)
    ranges[count] = job.next_piece(left);
  const std::size_t table =
      count > 1 ? range_list::wire_size(count) : served_request::write_header_size;
  const auto size = static_cast<std::uint32_t>(table + slot_reference::wire_size);
  flags |= served_request::in_slot;
  if (count > 1) flags |= served_request::listed;
  flags |= ask_if_due(job, chunk.size, count, job.exhausted());
  std::byte* const payload = start_frame(out.cursor(), {size, frame_type::write, flags});
  count > 1 ? range_list::encode(payload, job.id, job.base, std::span(ranges).first(count))
            : served_request{job.id, job.base + ranges[0].remote_offset}.encode(payload, table);
  chunk.encode(payload + table);
  out.commit(frame_size(size));
  return chunk.size;
}

}  // namespace

std::optional<std::size_t> write_next(transfer_job& job, link& out, std::uint8_t flags) noexcept {
  constexpr std::size_t header = served_request::write_header_size;
  const std::size_t in_range = job.exhausted() ? 0 : job.ranges.front().size - job.offset;
  const bool is_staged = job.local.on_device && in_range > 0;
  const byte_view staged = is_staged && job.staged ? job.staged->ready() : byte_view();
  if (is_staged && staged.empty()) return std::nullopt;
  if (const auto slot = is_staged ? job.staged->slot() : std::nullopt)
    return refer_write(job, out, flags, *slot);
  const bool streams =
      std::min(in_range, is_staged ? staged.size() : SIZE_MAX) >= out.direct_threshold();
  // The ranges of a batch are mostly of one size.
  const std::size_t left = (in_range + header) * std::min(job.ranges.size(), range_list::most);
  if (!reserve_piece(out, streams ? header : header + left)) return std::nullopt;
  return streams ? stream_write(job, out, flags, staged) : fill_write(job, out, flags, staged);
}

}  // namespace rdmio::detail
