#pragma once

#include <rdmio/detail/connection_operations.hpp>

#include <optional>

#include <rdmio/detail/byte_window.hpp>
#include "connection/control_outbox.hpp"
#include "connection/rendezvous/rendezvous_sender.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

class gpu_sends;

using request_queue = list<request, operation_node>;

/// The message of a `write_then_send` that has left before its write has completed.
struct sent_notice {
  /// Of its frame, in all that the path has carried.
  std::uint64_t position;
  std::size_t size;
};

inline bool carries_bytes(const request& entry) noexcept {
  return entry.what <= request::kind::stream_bytes;
}

inline bool may_pass(const request& entry) noexcept {
  return entry.what == request::kind::independent_message && entry.number <= max_frame_payload &&
         !entry.on_gpu;
}

/// The sending half of a connection: turns requests into frames, in order, as the peer's window and
/// the link allow, and keeps track of what the peer has confirmed.
///
/// sender_order.cpp has what waits for writes and what passes, sender_announced.cpp what only
/// messages larger than the window need, and sender_window.cpp asks for a wider window and gives it
/// back.
class sender final : public send_lane {
 public:
  sender(connection_core* owner, connection_context& context, control_outbox& control,
         const hello& peer, std::size_t max_message_size) noexcept;
  ~sender();

  /// Takes a send, a flush, a shutdown or a wait for room. It may complete it before returning.
  void submit(request& added) noexcept;
  /// Why `submit` would fail it at once, if so. That counts as the attempt.
  std::optional<error> refusal(const request& added) noexcept;
  result<void> send_copy(byte_view bytes) noexcept;
  /// Takes a request back. If this fails, the connection must.
  result<void> withdraw(request& pending, errc why) noexcept;
  /// Only what is independent passes `barrier` until it is lifted.
  void hold_behind(request& barrier) noexcept;
  void lift(request& barrier) noexcept;
  /// Fails the sends of `starter` that wait behind it.
  void drop_behind(request& barrier, request_id starter, const error& cause) noexcept;
  /// Sends the notice behind `barrier`, if it has one and nothing else waits. Its send goes on
  /// waiting for `end_notice`.
  std::optional<sent_notice> send_notice(request& barrier, std::uint8_t flags) noexcept;
  /// Completes that send, if it is still there, or with `again` makes it an ordinary one.
  void end_notice(request& barrier, bool again) noexcept;
  void count_notice(const sent_notice& taken) noexcept;
  /// Until `unreported` is unlinked, its request cannot know of its cancelled write, and may start
  /// nothing that could announce it.
  void bar(request_tie& unreported) noexcept;
  /// Why `starter` may not, if so.
  std::optional<error> barring(request_id starter) const noexcept;
  bool bars_any() const noexcept { return !barred_.empty(); }
  /// Refuses new sends, and has an `end` frame follow the queued ones.
  void end() noexcept;
  /// The connection has ended. If it did in good order, waits for confirmed messages still succeed.
  void stop(const error& cause, bool orderly) noexcept;
  void on_path_lost() noexcept { rendezvous_.on_path_lost(); }
  void on_gpu_progress() noexcept;
  /// For the loop's end.
  void forget_gpu() noexcept;
  void point_at(link& next) noexcept { out_ = &next; }
  /// Writes as much as it can.
  void pump() noexcept;
  /// The same from the loop. Nothing takes the fast path until then.
  void pump_soon() noexcept;

  // What the peer says. False if it cannot be true.
  bool on_window(std::uint64_t total) noexcept;
  bool on_fetched(std::uint64_t total) noexcept;
  bool on_widened(std::uint64_t total) noexcept;
  bool on_grant(std::uint64_t announcement, bool provisional) noexcept;
  bool on_resend(std::uint64_t announcement) noexcept;
  bool on_confirm(std::uint64_t messages, bool has_end) noexcept;

  bool end_confirmed() const noexcept { return end_ == end_state::confirmed; }
  /// Whether the peer has confirmed every send that was not taken back.
  bool all_delivered() const noexcept { return !dropped_any_ && confirmed_ == messages_sent_; }
  const rendezvous_sender& rendezvous() const noexcept { return rendezvous_; }
  rendezvous_sender& rendezvous() noexcept { return rendezvous_; }
  const std::optional<error>& stop_cause() const noexcept { return stopped_; }
  void count(connection_stats& stats) const noexcept {
    stats.messages_sent = messages_sent_ - unsure_messages_;
    stats.bytes_sent = bytes_sent_;
  }
  std::size_t queued_bytes() const noexcept { return queued_bytes_; }
  std::size_t max_message_size() const noexcept { return max_message_size_; }

 private:
  friend send_lane;

  enum class end_state { open, wanted, sent, confirmed };
  /// Only under a provisional grant does a message reach the last two.
  enum class stage { waiting, announced, granted, begun, offered, written, confirmed };

  /// How far the request at the front of the queue has got.
  struct progress {
    stage reached = stage::waiting;
    bool announced = false;
    bool provisional = false;
    bool must_copy = false;
    std::size_t sent = 0;
    /// The message in progress, which for a byte stream is one piece of the request.
    std::size_t message_start = 0;
    std::size_t message_end = 0;
    std::size_t part = 0;
    std::size_t offset = 0;
  };

  /// A message whose caller has not waited for the link to take it.
  struct copied_message : request {
    copied_message() noexcept : request(nullptr, kind::copied_message) {}

    block_ptr storage;
    byte_view bytes;
  };

  link& out() const noexcept { return *static_cast<link*>(out_); }
  bool nothing_waits() const noexcept { return queue_.empty() && held_.empty(); }
  bool takes_copy_from(request_id starter) const noexcept;
  void wake_writable() noexcept;
  void release_held() noexcept;
  void let_small_ones_pass() noexcept;
  bool has_room_for_whole(std::size_t size) noexcept;
  void write_whole(const request& send, std::uint8_t flags) noexcept;

  result<void> add_on_gpu(request& added) noexcept;
  void drop(request& send, const error& cause) noexcept;
  bool advance(request& front) noexcept;
  bool advance_flush(request& front) noexcept;
  bool advance_message(request& front) noexcept;
  bool offer(request& front) noexcept;
  void next_turn() noexcept;
  bool advance_stream(const request& front) noexcept;
  bool may_start(std::size_t size, bool as_offer) noexcept;
  void start_over() noexcept;
  result<void> keep_copy_of(request& written) noexcept;
  void ask_for_window(std::size_t least) noexcept;
  /// An upper bound on what all messages so far have been charged.
  std::uint64_t most_charged() const noexcept {
    return bytes_sent_ + messages_sent_ * least_charge;
  }
  void review_window() noexcept;
  void review_later() noexcept;
  void write_message(const request& front, std::size_t size) noexcept;
  void write_begin(std::size_t size) noexcept;
  bool write_fragments(const request& front) noexcept;
  bool window_open() noexcept;
  /// Empty while it is being copied out of a GPU.
  byte_view contiguous(const request& front) noexcept;
  bool has_at_hand(const request& front, std::size_t size) noexcept;
  void copy_out(const request& front, std::byte* to, std::size_t size) noexcept;
  void step(const request& front, std::size_t size) noexcept;
  void finish(request& front) noexcept;
  void settle_waiters() noexcept;

  loop_core& loop_;
  connection_context& context_;
  control_outbox& control_;
  std::size_t max_message_size_;

  request_queue queue_;
  /// The barriers of unfinished writes, and what waits for them.
  request_queue held_;
  /// How many in `queue_` `may_pass`.
  std::size_t passers_ = 0;
  /// What has been written in fragments since others last had a turn.
  std::size_t written_in_turn_ = 0;
  /// Notices that the peer is not known to have taken.
  std::uint64_t unsure_messages_ = 0;
  list<request_tie> barred_;
  std::size_t queued_bytes_ = 0;
  progress front_;
  std::uint64_t announcements_ = 0;
  bool stalled_ = false;
  std::size_t first_window_;
  std::size_t widest_window_;
  /// What has been asked for and not granted yet, or 0.
  std::size_t asked_window_ = 0;
  /// By how much the window has been widened in all.
  std::uint64_t widened_ = 0;
  std::uint64_t spent_at_review_ = 0;
  timer review_timer_;
  /// Of `try_send`, and of a cancelled send that the peer may have already. Most connections
  /// never need them.
  std::unique_ptr<copied_message> copy_;
  std::unique_ptr<copied_message> kept_;
  /// The place of the `end` frame among the barriers.
  request end_mark_{nullptr, request::kind::shutdown};
  rendezvous_sender rendezvous_;
  operation_node pump_later_;
  std::unique_ptr<gpu_sends> gpu_;

  request_queue awaiting_room_;
  request_queue awaiting_confirmation_;
  request_queue awaiting_end_;
  std::uint64_t confirmed_ = 0;
  end_state end_ = end_state::open;
  bool dropped_any_ = false;
  std::optional<error> stopped_;
  bool stopped_orderly_ = false;
};

}  // namespace rdmio::detail
