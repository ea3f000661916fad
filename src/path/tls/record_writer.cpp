#include "path/tls/record_writer.hpp"

namespace rdmio::detail {
namespace {

/// A record's header, type and tag, and a frame's header and padding.
constexpr std::size_t record_overhead = frame_size(5 + 1 + 16);

constexpr std::size_t overhead_of(std::size_t size) noexcept {
  return (size / record_writer::record_size + 1) * record_overhead;
}

}  // namespace

void record_writer::write(byte_view& bytes) noexcept {
  const bool framed = !out_.can().byte_stream;
  while (!bytes.empty() && reserve_piece(out_, bytes.size())) {
    const byte_view part =
        bytes.first(std::min(bytes.size(), framed ? payload_room(out_) : out_.room()));
    const frame_header header{static_cast<std::uint32_t>(part.size()), frame_type::tls};
    copy_bytes(framed ? start_frame(out_.cursor(), header) : out_.cursor(), part);
    out_.append(framed ? frame_size(part.size()) : part.size());
    bytes = bytes.subspan(part.size());
  }
}

bool record_writer::put(byte_view records) noexcept {
  if (backlog_.empty()) write(records);
  if (records.empty()) return true;
  block_ptr copy = pool_.take(records.size());
  if (!copy) return false;
  copy_bytes(copy->data, records);
  const byte_view kept(copy->data, records.size());
  return had_memory([&] { backlog_.push_back({std::move(copy), kept}); });
}

bool record_writer::drain() noexcept {
  for (; first_unwritten_ < backlog_.size(); ++first_unwritten_) {
    piece& next = backlog_[first_unwritten_];
    write(next.unwritten);
    if (!next.unwritten.empty()) return false;
    next.holder.reset();
  }
  drop_backlog();
  return true;
}

void record_writer::drop_backlog() noexcept {
  backlog_.clear();
  first_unwritten_ = 0;
}

std::size_t record_writer::reserve(std::size_t wanted) noexcept {
  if (has_backlog() || !out_.reserve(round_up(wanted, 8) + overhead_of(wanted))) return 0;
  const std::size_t room = out_.room() & ~std::size_t{7};
  return std::max(room - overhead_of(room), std::min(wanted, link::assured_room));
}

}  // namespace rdmio::detail
