#pragma once

#include "base/descriptor.hpp"
#include "base/ip_address.hpp"
#include "memory/heap_pool.hpp"
#include "transport/replay_log.hpp"
#include "transport/tcp/tcp_liveness.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

/// Frames on a TCP socket. It holds buffers only while they have bytes in them.
///
/// epoll finds its input, except for the socket that had the last two events: the loop reads that
/// one on every turn, which saves a system call on each message.
///
/// tcp_link.cpp has the data path; tcp_link_lifetime.cpp has liveness and replay.
class tcp_link final : public link, private poller {
 public:
  /// It takes `socket` unless it fails.
  static result<link_ptr> open(loop_core& loop, descriptor& socket, const ip_address& peer,
                               const link_settings& settings, link_events& events) noexcept;

  tcp_link(loop_core& loop, int socket, const ip_address& peer, const link_settings& settings,
           link_events& events);

  void keep_for_replay() noexcept override;
  void confirm(std::uint64_t bytes) noexcept override;
  bool is_silent(bool waiting) noexcept override;
  link_remains suspend() noexcept override;
  std::uint64_t bytes_written() const noexcept override { return bytes_sent_ + unsent().size(); }
  std::uint64_t bytes_received() const noexcept override { return bytes_received_; }
  void align_counts(std::uint64_t received) noexcept override;
  duration patience_left() const noexcept override;

 private:
  struct busy_polled_socket;

  bool make_room(std::size_t wanted) noexcept override;
  bool send_directly(byte_view fragment, std::uint8_t flags) noexcept override;
  void transmit() noexcept override;
  void end_turn() noexcept override;
  void drain_input() noexcept override;
  void disconnect() noexcept override;

  bool poll() noexcept override { return read(); }
  void arm() noexcept override;

  void socket_ready() noexcept;
  void consider_busy_polling() noexcept;
  void update_watch() noexcept;
  bool read() noexcept;
  void deliver(std::size_t held) noexcept;
  std::size_t write(std::span<const byte_view> parts) noexcept;
  bool pack(frame_header start, byte_view fragment) noexcept;
  bool use_output_buffer(std::size_t size) noexcept;
  byte_view unsent() const noexcept {
    return unsent_ != nullptr ? byte_view(unsent_, last_cursor()) : byte_view();
  }
  void lack_memory(const char* what) noexcept;
  void lose_to(int number) noexcept;
  void check_peer_later() noexcept;
  void check_peer() noexcept;

  descriptor socket_;
  heap_pool& pool_;
  busy_polled_socket& busy_polled_;
  watch watch_;
  bool polled_ = false;

  block_ptr input_;
  /// The start of a frame, at the front of `input_`.
  std::size_t leftover_ = 0;
  bool input_is_broken_ = false;

  block_ptr output_;
  std::byte* unsent_ = nullptr;
  bool socket_full_ = false;
  bool wrote_in_turn_ = false;

  std::uint64_t bytes_sent_ = 0;
  std::uint64_t bytes_received_ = 0;
  std::uint64_t received_at_receipt_ = 0;
  /// Null unless another link may take over.
  std::unique_ptr<replay_log> sent_;
  /// Since when it has been silent, if it is.
  std::optional<time_point> silent_since_;
  /// The peer has had all its time to answer.
  bool gave_up_ = false;

  tcp_liveness liveness_;
  timer liveness_timer_;
};

}  // namespace rdmio::detail
