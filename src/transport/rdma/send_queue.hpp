#pragma once

#include <rdmio/stats.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <array>
#include <vector>

#include "transport/rdma/credits.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/sent_packets.hpp"

namespace rdmio::detail {

/// A link's SENDs from sealing to completion, and the buffers that they use.
///
/// It always has one small buffer of its own, free or in flight, so an empty pool slows it but
/// cannot stop it. Queues that the pool has refused a large buffer stand in line, and those that
/// come back go to them in turn.
class send_queue : public list_hook<send_queue> {
 public:
  send_queue(std::uint32_t depth, std::uint8_t large_class);

  result<void> start(device_context& home, const verbs::queue_pair& pair, std::uint32_t cq_slot);

  /// Before the first packet. At most `peer_depth` can be unread at the peer.
  void keep_packets(loop_core& loop, std::uint32_t peer_depth);
  sent_packets& sent() noexcept { return sent_; }
  /// For what inline packets have carried since the last other one.
  void keep_inline(byte_view frames) noexcept { sent_.add_copy(slots_.taken() - 1, frames); }
  /// The same without a copy, if `last_is_signalled`. The buffer comes back with that completion.
  void keep_buffer(block_ptr buffer, byte_view frames) noexcept {
    ++buffers_in_flight_;
    large_in_flight_ += buffer->size_class != small_class ? 1 : 0;
    sent_.add(slots_.taken() - 1, std::move(buffer), frames);
  }
  bool last_is_signalled() const noexcept { return slots_.last_is_signalled(); }
  /// The peer has counted the packets that it has got, and told the low bits.
  void on_arrived(std::uint16_t count) noexcept {
    if (!completion_means_arrival_)
      sent_.confirm(slots_.taken() - static_cast<std::uint16_t>(slots_.taken() - count));
  }

  bool has_slot() const noexcept { return slots_.available(); }
  send_slots& slots() noexcept { return slots_; }
  /// Null if the caller should wait for a completion.
  block_ptr take_buffer(bool large) noexcept;
  void give_back(block_ptr buffer) noexcept;
  /// For a link that has been idle for a while.
  void give_back_memory() noexcept {
    unlink();
    handed_down_ = {};
    if (own_buffer_) pool_->rehome(own_buffer_);
  }

  bool fits_inline(std::size_t size) const noexcept { return size <= inline_size_; }
  /// The fast path, for an inline packet with a plain slot and no chain before it. The buffer is
  /// free again on return.
  [[gnu::always_inline]] int post_lone(const verbs::queue_pair& pair, const std::byte* packet,
                                       std::size_t size) noexcept {
    slots_.take();
    lone_.part.addr = reinterpret_cast<std::uintptr_t>(packet);
    lone_.part.length = static_cast<std::uint32_t>(size);
    return ibv_post_send(pair.native(), &lone_.request, &lone_refused_);
  }
  /// Some drivers say so only by naming the request.
  bool lone_has_failed(int status) const noexcept {
    return (reinterpret_cast<std::uintptr_t>(lone_refused_) | static_cast<unsigned>(status)) != 0;
  }
  error lone_failure(int status) const noexcept {
    return post_failure(status, lone_.request, lone_refused_);
  }
  std::uint64_t lone_packets() const noexcept { return slots_.taken_in_all() - slow_packets_; }
  std::size_t inline_size() const noexcept { return inline_size_; }

  /// Posts the chain and this packet, whose buffer is free again on return.
  result<void> post_inline(const verbs::queue_pair& pair, byte_view packet,
                           connection_stats& stats) noexcept {
    const std::uint32_t number = slots_.take();
    unsigned flags = IBV_SEND_INLINE;
    if (slots_.should_signal(number)) flags |= signal(number, stats);
    ++stats.inline_packets;
    ++slow_packets_;
    // An inline packet is alone far more often than not.
    if (chained_ > 0) [[unlikely]]
      return post_behind_chain(pair, packet, number, flags, stats);
    fill(chain_[0], packet, 0, number, flags);
    chain_[0].request.next = nullptr;
    ++stats.packets_sent;
    ++stats.doorbells;
    return pair.post_send(chain_[0].request);
  }

  /// Adds a packet to the chain, which must not be full.
  void chain(block_ptr buffer, byte_view packet, connection_stats& stats) noexcept;
  std::uint32_t packets_posted() const noexcept { return slots_.taken() - chained_; }
  bool has_chain() const noexcept { return chained_ > 0; }
  /// Whether the chain is long enough that the card should start on it.
  bool chain_is_full() const noexcept {
    return chained_ + 1 == chain_.size() || chained_bytes_ >= full_chain_bytes;
  }
  result<void> post_chain(const verbs::queue_pair& pair, connection_stats& stats) noexcept;

  /// The SEND with this number has completed, and so have all before it.
  void complete_through(std::uint32_t number) noexcept;

 private:
  struct entry {
    ibv_send_wr request;
    ibv_sge part;
  };

  static constexpr std::size_t full_chain_bytes = std::size_t{128} << 10;

  void fill(entry& filled, byte_view packet, std::uint32_t key, std::uint32_t number,
            unsigned flags) const noexcept {
    filled.part = {reinterpret_cast<std::uintptr_t>(packet.data()),
                   static_cast<std::uint32_t>(packet.size()), key};
    filled.request.wr_id = work_id{cq_slot_, work_kind::send, number}.encode();
    filled.request.send_flags = flags;
  }

  block_ptr take_large() noexcept;
  void hand_down(block_ptr large) const noexcept;
  unsigned signal(std::uint32_t number, connection_stats& stats) noexcept;
  void signal_last(connection_stats& stats) noexcept;
  result<void> post_behind_chain(const verbs::queue_pair& pair, byte_view packet,
                                 std::uint32_t number, unsigned flags,
                                 connection_stats& stats) noexcept;
  result<void> ring(const verbs::queue_pair& pair, connection_stats& stats) noexcept;

  send_slots slots_;
  std::uint32_t inline_size_ = 0;
  std::uint32_t cq_slot_ = 0;
  std::uint32_t chained_ = 0;
  std::size_t chained_bytes_ = 0;
  /// Ready for any inline packet that asks for no completion.
  entry lone_{};
  ibv_send_wr* lone_refused_ = nullptr;
  /// The others are counted, which spares the fast path that.
  std::uint64_t slow_packets_ = 0;
  std::array<entry, 9> chain_{};

  sent_packets sent_;
  std::uint32_t depth_;
  std::uint32_t buffers_in_flight_ = 0;
  std::uint32_t large_in_flight_ = 0;
  block_ptr own_buffer_;
  /// A queue that has no use for more than these leaves the line.
  std::array<block_ptr, 2> handed_down_;
  list<send_queue>* line_ = nullptr;
  registered_pool* pool_ = nullptr;
  std::uint8_t large_class_;
  bool signal_every_buffer_ = false;
  bool completion_means_arrival_ = true;
};

}  // namespace rdmio::detail
