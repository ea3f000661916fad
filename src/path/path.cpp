#include "path/path.hpp"

#include <array>
#include <cassert>

#include "base/stats_fields.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {
namespace {

void count(connection_stats& total, const link& counted) noexcept {
  const connection_stats more = counted.stats();
  add_to(total, more);
  if (counted.description().transport.kind == transport_kind::rdma)
    total.work_requests += more.packets_sent;
}

}  // namespace

void path::take_over(link_ptr first) noexcept {
  owned_ = std::move(first);
  owned_->hand_to(owner_);
}

std::uint64_t path::written() const noexcept {
  return suspended_ || next_ ? backlog_end_ : written_base_ + carrier_->bytes_written();
}

std::uint64_t path::received() const noexcept {
  return received_base_ + (suspended_ ? 0 : newest().bytes_received());
}

void path::confirm(std::uint64_t total) noexcept {
  // The base wraps if the link began with a longer set-up than the first.
  const auto on_link = static_cast<std::int64_t>(total - written_base_);
  if (!suspended_ && on_link > 0) newest().confirm(static_cast<std::uint64_t>(on_link));
}

bool path::peer_has_gone() const noexcept { return !awaits_peer_ && newest().peer_has_gone(); }

connection_stats path::stats() const noexcept {
  connection_stats all = earlier_stats_ ? *earlier_stats_ : connection_stats();
  count(all, *carrier_);
  if (next_) count(all, *next_);
  return all;
}

void path::suspend() noexcept {
  assert(!suspended_);
  link_remains left = newest().suspend();
  if (closed_) return;
  const std::uint64_t taken = received() + repeated_;
  received_base_ = taken - taken % 8;
  // The start of a header must come again, since the peer may flag it meanwhile.
  const std::size_t unused = std::min<std::size_t>(taken % 8, partial_frame_.size());
  partial_frame_.resize(partial_frame_.size() - unused);
  repeated_ = static_cast<std::uint8_t>(taken % 8 - unused);
  backlog_end_ = written();
  if (!next_) backlog_ = std::move(left.unconfirmed);
  old_control_channel_ = std::move(left.control_channel);
  suspended_ = true;

  // So that a replay is never empty: its first byte shows that the new link has been taken.
  std::array<std::byte, frame_header_size> filler{};
  start_frame(filler.data(), {0, frame_type::nothing});
  backlog_end_ += filler.size();
  if (!had_memory([&] { backlog_.insert(backlog_.end(), filler.begin(), filler.end()); }))
    backlog_.clear();
}

void path::flag_frame(std::uint64_t position, std::uint8_t flags) noexcept {
  assert(suspended_ && position < backlog_end_);
  if (const std::uint64_t behind = backlog_end_ - position; behind <= backlog_.size())
    backlog_[backlog_.size() - behind + frame_flags_offset] |= std::byte{flags};
}

result<void> path::resume(link_ptr next, std::uint64_t peer_received, std::uint64_t peer_written,
                          bool dialled) noexcept {
  assert(suspended_);
  if (peer_received >= backlog_end_ || peer_written <= received_base_ + repeated_ ||
      (peer_received | peer_written) % 8 != 0)
    return failure(protocol_violation("opened a new path with impossible counts"));
  if (backlog_end_ - peer_received > backlog_.size())
    return failure(errc::io_error, "its path has failed, and bytes that were on it are lost");
  if (!earlier_stats_ &&
      !had_memory([&] { earlier_stats_ = std::make_unique<connection_stats>(); }))
    return failure(out_of_memory());

  if (next_) count(*earlier_stats_, *next_);
  next_ = std::move(next);
  next_->hand_to(*this);
  next_->keep_for_replay();
  old_control_channel_.reset();
  backlog_left_ = backlog_end_ - peer_received;
  replay_left_ = peer_written - received_base_;
  written_base_ = peer_received - next_->bytes_written();
  received_base_ -= next_->bytes_received();
  suspended_ = false;
  awaits_peer_ = !dialled;
  return {};
}

void path::replay() noexcept {
  while (backlog_left_ > 0) {
    if (!next_->reserve(std::min(backlog_left_, max_frame_payload))) return;
    const std::size_t size = std::min(backlog_left_, next_->room() & ~std::size_t{7});
    copy_bytes(next_->cursor(), byte_view(backlog_).last(backlog_left_).first(size));
    next_->append(size);
    backlog_left_ -= size;
  }
  next_->push();
  backlog_ = std::vector<std::byte>();
  count(*earlier_stats_, *owned_);
  owned_ = std::move(next_);
  carrier_ = owned_.get();
  bypass_if_replayed();
  owner_.on_path_restored();
}

void path::bypass_if_replayed() noexcept {
  if (!closed_ && !next_ && replay_left_ == 0) carrier_->hand_to(owner_);
}

void path::on_room() noexcept {
  if (!next_) return owner_.on_room();
  if (!awaits_peer_) replay();
}

/// A replay is cut into packets anywhere, so its frames are put together here.
bool path::take_replayed(byte_view bytes) noexcept {
  replay_left_ -= bytes.size();
  for (; repeated_ > 0 && !bytes.empty(); --repeated_) bytes = bytes.subspan(1);
  if (!had_memory(
          [&] { partial_frame_.insert(partial_frame_.end(), bytes.begin(), bytes.end()); })) {
    owner_.on_broken(out_of_memory());
    return false;
  }
  delivering_replay_ = true;
  const std::size_t used = owner_.on_input(partial_frame_, nullptr);
  delivering_replay_ = false;
  if (closed_) return false;
  partial_frame_.erase(partial_frame_.begin(),
                       partial_frame_.begin() + static_cast<std::ptrdiff_t>(used));
  if (replay_left_ > 0) return true;
  const bool whole = std::exchange(partial_frame_, {}).empty();
  if (!whole) owner_.on_broken(protocol_violation("ended its replay inside a frame"));
  return whole;
}

std::size_t path::on_input(byte_view bytes, block* holder) noexcept {
  const std::size_t replayed = std::min<std::uint64_t>(replay_left_, bytes.size());
  if (replayed > 0 && !take_replayed(bytes.first(replayed))) return bytes.size();
  if (std::exchange(awaits_peer_, false)) replay();
  bypass_if_replayed();
  if (closed_ || replayed == bytes.size()) return bytes.size();
  // Messages that share the block are promised to be aligned.
  return replayed + owner_.on_input(bytes.subspan(replayed), replayed % 8 == 0 ? holder : nullptr);
}

void path::cut(bool orderly) noexcept {
  if (direct_path* const direct = carrier_->direct()) direct->cut(orderly);
}

void path::close() noexcept {
  closed_ = true;
  carrier_->close();
  if (next_) next_->close();
  old_control_channel_.reset();
  backlog_ = std::vector<std::byte>();
}

void path::release() noexcept {
  next_.reset();
  owned_.reset();
}

}  // namespace rdmio::detail
