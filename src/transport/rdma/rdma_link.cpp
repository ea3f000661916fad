#include "transport/rdma/rdma_link.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t small_packet = capacity_of(small_class);
/// Messages are copied out of a packet that is smaller than this, or than a quarter of its buffer.
constexpr std::size_t worth_lending = 1024;

static_assert(small_packet - packet_header::size >= link::assured_room);

}  // namespace

// Receiving

connection_stats rdma_link::stats() const noexcept {
  connection_stats all = stats_;
  const std::uint64_t lone = hardware_ != nullptr ? hardware_->sends.lone_packets() : 0;
  all.packets_sent += lone;
  all.inline_packets += lone;
  all.doorbells += lone;
  all.completions += hardware_ != nullptr ? hardware_->receives.credits().arrived_in_all() : 0;
  return all;
}

[[gnu::noinline]] void rdma_link::on_completion(work_id id, const ibv_wc& done) noexcept {
  if (done.status == IBV_WC_SUCCESS && id.kind == work_kind::receive) [[likely]]
    return on_packet(done.byte_len);
  ++stats_.completions;
  if (done.status != IBV_WC_SUCCESS) [[unlikely]]
    return on_failed_completion(done.status);
  on_send_side_completion(id);
}

void rdma_link::on_send_side_completion(work_id id) noexcept {
  if (id.kind == work_kind::probe) return on_probe_answered();
  if (id.kind == work_kind::transfer) {
    other_signs_ += card_.on_completion(id.number) ? 1 : 0;
  } else {
    hardware_->sends.complete_through(id.number);
    other_signs_ += context_.device().traits().completion_means_arrival ? 1 : 0;
    if (usable()) limit_copies();
  }
  card_.resume();
  // While packets are quiet, no return of credit is due.
  if (quiet_packets_ < 0 || owner_waits_ || drain_left_ != 0 || flags_to_send_ != 0)
    resume_sending();
}

void rdma_link::on_packet(std::size_t size) noexcept {
  if (closed()) [[unlikely]]
    return;
  receive_queue& receives = hardware_->receives;
  block_ptr& buffer = receives.oldest();
  // An accepting peer must wait for our first packet, so none can come before `start`.
  if (!started_ || size < packet_header::size || !receives.credits().consume()) [[unlikely]] {
    return on_violation("sent a packet that is too short, or without a credit");
  }
  may_speak_ = true;
  ++other_signs_;
  quiet_packets_ = -1;
  const auto header = packet_header::decode(load<std::uint64_t>(buffer->data));
  if (header.credits.count != 0 && !add_credits(header)) [[unlikely]]
    return on_violation("returned more credits than it has receives");
  if (header.flags != 0) [[unlikely]]
    on_flags(header.flags);
  if (size > packet_header::size) [[likely]] {
    bytes_received_ += size - packet_header::size;
    deliver(buffer, {buffer->data + packet_header::size, size - packet_header::size});
  } else {
    receives.note_bare();
  }
  receives.release_oldest();
  resume_sending();
}

inline bool rdma_link::add_credits(const packet_header& header) noexcept {
  if (!credits_->add(header.credits)) return false;
  if (header.credits.large != 0) lone_packet_limit_ = 0;
  hardware_->sends.on_arrived(header.arrived);
  return true;
}

[[gnu::noinline]] void rdma_link::on_lone_declined() noexcept {
  bytes_received_ -= offered_size_;
  on_packet(packet_header::size + offered_size_);
}

/// It stays on the fast path if the header holds only credits, and nothing waits for them.
[[gnu::noinline]] void rdma_link::take_packet_with_header(std::byte* packet,
                                                          std::size_t size) noexcept {
  const auto header = packet_header::decode(load<std::uint64_t>(packet));
  if (size < packet_header::size || header.flags != 0 || drain_left_ != 0 || flags_to_send_ != 0 ||
      !add_credits(header)) [[unlikely]]
    return on_packet(size);
  store<std::uint64_t>(packet, 0);
  deliver_lone(packet, size);
}

void rdma_link::on_flags(std::uint8_t flags) noexcept {
  if ((flags & packet_header::wants_large) != 0) hardware_->receives.note_hunger();
  if ((flags & packet_header::wants_more) != 0) hardware_->receives.note_stall();
  if ((flags & packet_header::wants_drain) != 0) drain_left_ = credits_->count();
}

void rdma_link::deliver(block_ptr& buffer, byte_view frames) noexcept {
  registered_pool& pool = context_.pool();
  block_ptr replacement;
  if (frames.size() >= worth_lending && frames.size() >= capacity_of(*buffer) / 4 &&
      pool.may_lend(buffer->size_class)) {
    replacement = pool.take_spare(buffer->size_class);
  }
  const std::size_t used = events().on_input(frames, replacement ? buffer.get() : nullptr);
  if (replacement && buffer->shared()) {
    pool.lend(*buffer);
    buffer = std::move(replacement);
  }
  if (used != frames.size()) [[unlikely]]
    on_violation("sent a frame that overruns its packet");
}

void rdma_link::resume_sending() noexcept {
  if (!usable()) [[unlikely]]
    return;
  flush_later();
  if (!owner_waits_ || !may_send()) [[likely]]
    return;
  owner_waits_ = false;
  events().on_room();
}

// Sending

inline void rdma_link::repost() noexcept {
  lone_packet_limit_ = 0;
  check(hardware_->receives.repost(hardware_->pair));
}

bool rdma_link::may_send() noexcept {
  send_queue& sends = hardware_->sends;
  if (!usable() || !may_speak_ || !sends.has_slot() ||
      sends.sent().copied() >= sent_packets::most_copied)
    return false;
  receive_queue& receives = hardware_->receives;
  if (credits_->count() == 1 && receives.unposted() > 0) repost();
  return usable() && credits_->allow_packet(receives.credits().owes());
}

void rdma_link::set_area() noexcept {
  const std::size_t peer_takes = credits_->next_is_large() ? large_packet_ : small_packet;
  cursor_ = packet_start_ = first_frame();
  limit_ = packet_->data + std::min(peer_takes, capacity_of(*packet_));
}

/// Has the frames of inline packets kept, so that their room can be used again.
void rdma_link::keep_inline_frames() noexcept {
  if (packet_start_ != nullptr && packet_start_ != first_frame())
    hardware_->sends.keep_inline({first_frame(), packet_start_});
}

/// Replaces the open packet, which has no frames.
bool rdma_link::open_packet(bool large) noexcept {
  if (!usable()) return false;
  lone_packet_limit_ = 0;
  keep_inline_frames();
  send_queue& sends = hardware_->sends;
  if (packet_) sends.give_back(std::move(packet_));
  cursor_ = limit_ = packet_start_ = nullptr;
  if (!may_send()) return false;
  packet_ = sends.take_buffer(large && credits_->next_is_large());
  if (packet_) set_area();
  return packet_ != nullptr;
}

/// Spends a credit on the open packet, and gives its header.
[[gnu::always_inline]] inline std::uint64_t rdma_link::seal() noexcept {
  receive_credits& owed = hardware_->receives.credits();
  const packet_header header{owed.owes() ? owed.take() : credit_return{},
                             std::exchange(flags_to_send_, 0),
                             static_cast<std::uint16_t>(owed.packets_arrived())};
  credits_->spend();
  return header.encode();
}

void rdma_link::chain_packet() noexcept {
  lone_packet_limit_ = 0;
  keep_inline_frames();
  std::byte* const packet = packet_start_ - packet_header::size;
  store(packet, seal());
  hardware_->sends.chain(std::move(packet_), {packet, cursor_}, stats_);
  cursor_ = limit_ = packet_start_ = nullptr;
}

bool rdma_link::make_room(std::size_t wanted) noexcept {
  if (!usable()) return false;
  if (packet_ && !packet_has_frames()) {
    keep_inline_frames();
    cursor_ = packet_start_ = first_frame();
    if (room() >= wanted) return true;
  }
  const bool large = packet_has_frames() || wanted > small_packet - packet_header::size;
  if (large) ask_peer(packet_header::wants_large);
  send_queue& sends = hardware_->sends;
  if (packet_has_frames()) chain_packet();
  const bool opened = open_packet(large);
  if (usable() && sends.has_chain() && (!opened || sends.chain_is_full()))
    check(sends.post_chain(hardware_->pair, stats_));
  if (!usable()) return false;
  if (opened) {
    flush_later();
  } else if (!std::exchange(owner_waits_, true)) {
    ++stats_.credit_stalls;
    quiet_packets_ = -1;
    if (!credits_->allow_packet(false)) ask_peer(packet_header::wants_more);
  }
  return opened;
}

void rdma_link::send_packet() noexcept {
  send_queue& sends = hardware_->sends;
  std::byte* const packet = packet_start_ - packet_header::size;
  const auto size = static_cast<std::size_t>(cursor_ - packet);
  if (!sends.fits_inline(size)) {
    chain_packet();
    return check(sends.post_chain(hardware_->pair, stats_));
  }
  const auto borrowed = load<std::uint64_t>(packet);
  store(packet, seal());
  const auto posted = sends.post_inline(hardware_->pair, {packet, size}, stats_);
  store(packet, borrowed);
  if (!posted) [[unlikely]]
    return on_refused_post(posted.error());
  packet_start_ = cursor_;
  if (room() < small_packet / 2 && sends.last_is_signalled()) {
    // The buffer will soon be back, and waiting for that costs less than copying its frames.
    const byte_view frames = buffered_frames();
    sends.keep_buffer(std::move(packet_), frames);
    cursor_ = limit_ = packet_start_ = nullptr;
  }
  // The next message should find room waiting.
  if (!packet_ || packet_->size_class != small_class || !sends.has_slot() ||
      !credits_->allow_packet(false)) [[unlikely]]
    open_packet(false);
}

/// The fast path out takes a packet that fits inline, has nothing to say in its header, and has no
/// chain before it.
[[gnu::always_inline]] inline std::size_t rdma_link::find_lone_packet_limit() const noexcept {
  const send_queue& sends = hardware_->sends;
  const bool plain = packet_ && packet_->size_class == small_class && flags_to_send_ == 0 &&
                     !hardware_->receives.credits().owes() && !sends.has_chain() &&
                     credits_->all_small();
  return plain ? std::max(sends.inline_size(), packet_header::size) - packet_header::size : 0;
}

void rdma_link::send_first() noexcept {
  const auto size = static_cast<std::size_t>(cursor_ - packet_start_);
  send_queue& sends = hardware_->sends;
  const verbs::queue_pair& pair = hardware_->pair;
  if (size > lone_packet_limit_ || !sends.slots().next_is_plain()) [[unlikely]]
    return send_first_slowly();
  assert(lone_packet_limit_ == find_lone_packet_limit() && credits_->spare() > 0);
  credits_->spend_small();
  // The header borrows the end of the frames before, which must be kept until they have arrived.
  std::byte* const packet = std::exchange(packet_start_, cursor_) - packet_header::size;
  const auto borrowed = load<std::uint64_t>(packet);
  store<std::uint64_t>(packet, 0);
  const int status = sends.post_lone(pair, packet, packet_header::size + size);
  store(packet, borrowed);
  if (hardware_->sends.lone_has_failed(status)) [[unlikely]]
    on_refused_lone_packet(status);
}

[[gnu::noinline]] void rdma_link::on_refused_lone_packet(int status) noexcept {
  on_refused_post(hardware_->sends.lone_failure(status));
}

[[gnu::noinline]] void rdma_link::send_first_slowly() noexcept {
  send_packet();
  lone_packet_limit_ = find_lone_packet_limit();
  // Each packet takes a credit and a slot, so one check serves for both.
  hardware_->sends.slots().allow_plain(credits_->spare());
  if (packet_ && packet_->size_class != small_class) return flush_later();
  // It may have returned credits, so more packets can come before the next return is due.
  if (quiet_packets_ >= 0) quiet_packets_ = hardware_->receives.quiet_packets() - 1;
}

void rdma_link::transmit() noexcept {
  if (!usable()) [[unlikely]]
    return;
  if (packet_has_frames()) {
    send_packet();
  } else if (hardware_->sends.has_chain()) {
    check(hardware_->sends.post_chain(hardware_->pair, stats_));
  }
}

void rdma_link::end_turn() noexcept {
  if (!usable() || !started_) [[unlikely]]
    return;
  receive_queue& receives = hardware_->receives;
  // Before the last packet, so that the credits ride on it.
  if (receives.worth_reposting()) repost();
  if (packet_has_frames() || hardware_->sends.has_chain()) transmit();
  if (drain_left_ != 0 || flags_to_send_ != 0 ||
      receives.credits().return_is_due(receives.unposted())) [[unlikely]] {
    send_bare_packets();
  }
  if (packet_ && packet_->size_class != small_class) [[unlikely]]
    open_packet(false);
  quiet_packets_ = may_speak_ && !owner_waits_ ? receives.quiet_packets() - 1 : -1;
}

/// Packets without frames: to return credit, to ask for a drain, or to drain.
void rdma_link::send_bare_packets() noexcept {
  receive_queue& receives = hardware_->receives;
  if (usable() && receives.unposted() > 0) repost();
  while ((drain_left_ > 0 || (flags_to_send_ & packet_header::wants_drain) != 0 ||
          receives.credits().return_is_due(0)) &&
         open_packet(false)) {
    drain_left_ -= drain_left_ > 0 ? 1 : 0;
    send_packet();
  }
}

}  // namespace rdmio::detail
