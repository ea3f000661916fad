#pragma once

#include <rdmio/detail/byte_window.hpp>

#include <deque>
#include <optional>
#include <vector>

#include "transport/rdma/qpid/qpid_queues.hpp"

namespace rdmio::detail {

/// A link on Apache Qpid's wire, which has messages and credit and nothing else. The owner's
/// message frames become SENDs, and its other frames are answered here, as a peer's library would.
///
/// There is always room for a frame, so that none waits behind a message. What holds the owner's
/// messages back is the window, which opens as they are posted. What holds the peer's back is
/// credit: while the owner's window is full, messages stay in their receives.
class qpid_link final : public pair_link {
 public:
  /// The owner's window must be at least this, so that all receives can be handed over when the
  /// peer disconnects, however full it is.
  static constexpr std::size_t least_window(std::size_t message_size) noexcept {
    return 4 * held_at_most(message_size);
  }

  qpid_link(device_context& home, const link_settings& settings, link_events& events);
  ~qpid_link() override { release_hardware(); }

  /// Makes the queue pair and posts the receives. It takes `line` unless it fails before that.
  /// At the accepting end, the owner's `welcome` or `rejection` then answers the client.
  result<void> prepare(control_channel& line, const qpid_terms& terms);
  /// For the connecting end, with the server's terms. Messages, and the news that the server has
  /// left, wait for the owner's `hello`.
  result<void> start(const qpid_terms& granted);

  void on_completion(work_id id, const ibv_wc& done) noexcept override;

 private:
  /// What the owner may write ahead of the card.
  static constexpr std::size_t send_window = std::size_t{128} << 10;

  static constexpr std::size_t held_at_most(std::size_t message_size) noexcept {
    return qpid_receives * std::max(message_size, least_charge);
  }

  struct unsent_message {
    block_ptr copy;
    std::uint32_t size;
  };

  struct held_message {
    std::uint32_t receive;
    std::uint32_t size;
  };

  bool make_room(std::size_t wanted) noexcept override;
  void transmit() noexcept override;
  void end_turn() noexcept override;
  void take_frame(frame_header header, byte_view payload) noexcept;
  void accept() noexcept;
  void open_as_client() noexcept;
  void take_message(byte_view bytes) noexcept;
  bool try_to_send(byte_view bytes) noexcept;
  void send_what_waits() noexcept;
  void nudge() noexcept;

  void on_receive(std::uint32_t receive, const ibv_wc& done) noexcept;
  void refuse_input(const char* what) noexcept;
  void repost(std::uint32_t receive, bool had_message) noexcept;
  bool may_hand_over() const noexcept;
  void hand_over() noexcept;
  void hand_over_all() noexcept;
  void answer_owner() noexcept;
  void tell_owner(frame_type type, std::uint64_t number, std::uint8_t flags = 0) noexcept;
  void advance_later() noexcept;
  void advance() noexcept;

  void on_established() noexcept override;
  void drain_input() noexcept override;
  void disconnect() noexcept override;
  void forget_hardware() noexcept override;

  /// `parts()`, with their whole type.
  qpid_queues* queues_ = nullptr;
  qpid_terms terms_;
  qpid_credits credits_{0};
  /// The owner has finished its handshake.
  bool opened_ = false;
  /// Before that, a disconnect would reach the client as a rejection.
  bool established_ = false;
  bool may_speak_ = false;
  std::optional<ibv_wc_status> failed_before_opening_;
  operation_node advance_;
  timer nudge_timer_;
  int nudges_left_ = 2;

  /// Where the owner writes its frames.
  block_ptr staging_;
  std::deque<unsent_message> unsent_;
  std::uint64_t messages_taken_ = 0;
  std::uint64_t messages_completed_ = 0;
  /// The charge of the messages that have been posted, and how much of it the owner knows.
  std::uint64_t released_ = 0;
  std::uint64_t released_told_ = 0;
  /// The owner waits for a `confirm` of this many.
  std::uint64_t confirm_wanted_ = 0;
  std::uint64_t confirm_told_ = 0;
  bool end_waits_ = false;

  /// With room for every receive.
  std::vector<held_message> held_;
  std::uint64_t messages_handed_over_ = 0;
  std::size_t owners_window_;
  /// The charge of those, and how much of it the owner has released.
  std::uint64_t charged_ = 0;
  std::uint64_t owner_released_ = 0;
};

}  // namespace rdmio::detail
