#pragma once

#include <optional>

#include "transport/rdma/card_path.hpp"
#include "transport/rdma/offering_link.hpp"
#include "transport/rdma/receive_queue.hpp"
#include "transport/rdma/send_queue.hpp"

namespace rdmio::detail {

/// Frames in the SENDs of a reliable-connected queue pair, for `rdma://` and `verbs://`.
///
/// rdma_link.cpp has the data path; rdma_link_lifetime.cpp has set-up, liveness and teardown.
class rdma_link final : public offering_link, private card_host {
 public:
  rdma_link(device_context& home, const link_settings& settings, link_events& events)
      : offering_link(home, settings, events), card_(*this, home, stats_, settings) {
    direct_ = &card_;
    capabilities_.replay = true;
  }
  ~rdma_link() override { release_hardware(); }

  result<void> prepare(control_channel& line, const link_settings& settings) override;
  void start(const rdma_offer& peer, bool connected) override;

  connection_stats stats() const noexcept override;

  link_remains suspend() noexcept override;
  std::uint64_t bytes_written() const noexcept override;
  std::uint64_t bytes_received() const noexcept override { return bytes_received_; }
  bool peer_has_gone() const noexcept override;
  duration patience_left() const noexcept override;
  bool probe_peer() noexcept override;
  bool is_silent(bool waiting) noexcept override;

  void on_completion(work_id id, const ibv_wc& done) noexcept override;
  /// The fast path, for a packet that may be one small message. If it says false, it has done
  /// nothing.
  [[gnu::always_inline]] bool take_plain_packet(const ibv_wc& done) noexcept {
    static_assert(IBV_WC_SUCCESS == 0 && work_kind::receive == work_kind{});
    const unsigned kind = std::to_underlying(work_id::decode(done.wr_id).kind);
    if ((done.status | kind) != 0 || quiet_packets_ < 0) [[unlikely]]
      return false;
    std::byte* const packet = hardware_->receives.oldest_bytes();
    if (load<std::uint64_t>(packet) == 0) [[likely]] {
      deliver_lone(packet, done.byte_len);
    } else {
      take_packet_with_header(packet, done.byte_len);
    }
    return true;
  }

  // For a shared receive queue.
  /// `buffer` is null if the link had no receive there.
  void on_shared_receive(block_ptr buffer, const ibv_wc& done) noexcept;
  void on_last_shared_receive() noexcept;
  /// Asks the peer to use up its credits.
  void ask_for_drain() noexcept;

 private:
  struct hardware : pair_parts {
    hardware(control_channel taken, verbs::queue_pair made, std::uint32_t send_depth,
             std::uint32_t receive_depth, std::uint8_t large_class)
        : pair_parts(std::move(taken), std::move(made)),
          sends(send_depth, large_class),
          receives(receive_depth, large_class) {}
    ~hardware() { pair = {}; }

    send_queue sends;
    receive_queue receives;
  };

  bool make_room(std::size_t wanted) noexcept override;
  void transmit() noexcept override;
  void send_first() noexcept override;
  void end_turn() noexcept override;

  void on_send_side_completion(work_id id) noexcept;
  void on_packet(std::size_t size) noexcept;
  /// For a quiet packet whose header has been dealt with.
  [[gnu::always_inline]] void deliver_lone(const std::byte* packet, std::size_t size) noexcept {
    offered_size_ = size - packet_header::size;
    bytes_received_ += offered_size_;
    if (!events().on_lone_message({packet + packet_header::size, offered_size_})) [[unlikely]]
      return on_lone_declined();
    receive_queue& receives = hardware_->receives;
    // The peer has credit for the quiet packets.
    receives.credits().consume();
    receives.release_oldest_unchanged();
    if (--quiet_packets_ < 0) [[unlikely]]
      flush_later();
  }
  void on_lone_declined() noexcept;
  void take_packet_with_header(std::byte* packet, std::size_t size) noexcept;
  bool add_credits(const packet_header& header) noexcept;
  void send_first_slowly() noexcept;
  void on_refused_lone_packet(int status) noexcept;
  void on_flags(std::uint8_t flags) noexcept;
  void deliver(block_ptr& buffer, byte_view frames) noexcept;
  void resume_sending() noexcept;
  bool may_send() noexcept;
  bool open_packet(bool large) noexcept;
  void set_area() noexcept;
  std::byte* first_frame() const noexcept { return packet_->data + packet_header::size; }
  /// What the open buffer holds, sent or not.
  byte_view buffered_frames() const noexcept;
  void keep_inline_frames() noexcept;
  std::size_t find_lone_packet_limit() const noexcept;
  void repost() noexcept;
  void ask_peer(std::uint8_t flag) noexcept {
    flags_to_send_ |= flag;
    lone_packet_limit_ = 0;
  }
  bool packet_has_frames() const noexcept { return cursor_ != packet_start_; }
  std::uint64_t seal() noexcept;
  void chain_packet() noexcept;
  void send_packet() noexcept;
  void send_bare_packets() noexcept;

  bool may_post() const noexcept override { return usable(); }
  void check_post(const result<void>& posted) noexcept override { check(posted); }
  void report_room() noexcept override { events().on_room(); }
  void stop_card() noexcept override { stop_pair(); }
  void destroy_pair() noexcept override;

  void on_failed() noexcept override { packet_start_ = nullptr; }
  void drain_input() noexcept override;
  void disconnect() noexcept override;
  duration time_to_settle() noexcept override;
  void retire_receives() noexcept;
  void forget_hardware() noexcept override;

  void nudge() noexcept;
  void on_probe_answered() noexcept;
  void probe() noexcept;
  void limit_copies() noexcept;
  void tick() noexcept;
  void tick_later(duration least) noexcept;
  duration tick_interval() const noexcept;
  /// It grows with each sign of the peer's card.
  std::uint64_t signs() const noexcept { return other_signs_ + bytes_received_; }
  bool has_heard() const noexcept { return signs() != signs_at_tick_; }
  void give_back_memory() noexcept;

  /// `parts()`, with their whole type.
  hardware* hardware_ = nullptr;
  /// The packet that is being filled, and where its frames start. Both are null if there is none.
  /// Before those lie the frames of the inline packets that this buffer has just sent.
  block_ptr packet_;
  std::byte* packet_start_ = nullptr;
  std::uint64_t bytes_received_ = 0;
  /// Of the frames in `deliver_lone`, which is cheaper here than in a register across its call.
  std::size_t offered_size_ = 0;
  std::optional<send_credits> credits_;
  /// The most that a SEND into a large receive may carry.
  std::size_t large_packet_ = 0;
  /// Frames of at most this size take the fast path out. Whatever might stand in its way sets
  /// this to 0, and the slow path sets it again.
  std::size_t lone_packet_limit_ = 0;
  /// So many more may take the fast path in and leave no work for the end of the turn, and then one
  /// that does. Negative while none may.
  std::int32_t quiet_packets_ = -1;
  std::uint8_t flags_to_send_ = 0;
  /// Receives that the peer wants used up.
  std::uint32_t drain_left_ = 0;
  bool may_speak_ = false;
  bool owner_waits_ = false;
  std::uint64_t other_signs_ = 1;

  card_path card_;
  std::uint64_t written_in_all_ = 0;
  std::uint64_t signs_at_tick_ = 0;
  /// For `is_silent`.
  std::uint64_t signs_at_look_ = 0;
  std::uint64_t written_at_probe_ = 0;
  verbs::remote_address probe_target_;
  timer nudge_timer_;
  int silent_ticks_ = 0;
  bool probing_ = false;
  bool probe_answered_ = false;
  /// How many packets the probe that is out has followed.
  std::uint32_t sent_before_probe_ = 0;
  /// A probe that was out before the link closed says nothing about later packets.
  bool probe_again_ = false;
  /// On a shared queue: by when the stopped queue pair has completed all that it will.
  std::optional<time_point> settled_by_;
  bool settled_ = false;
};

}  // namespace rdmio::detail
