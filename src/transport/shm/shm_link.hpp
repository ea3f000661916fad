#pragma once

#include <array>

#include "base/descriptor.hpp"
#include "transport/shm/shm_mapping.hpp"
#include "transport/shm/shm_path.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

/// Frames in two rings of shared memory. The Unix socket beside them carries a byte to wake a peer
/// that sleeps or to pass an arena, and its end tells that the peer is gone.
class shm_link final : public link, private poller, private shm_path::host {
 public:
  struct parts {
    descriptor socket;
    ring_mapping inbound;
    ring_mapping outbound;
    link_description description;
  };

  static result<link_ptr> open(loop_core& loop, parts made, const link_settings& settings,
                               link_events& events);

  shm_link(loop_core& loop, parts made, const link_settings& settings, link_events& events);

 private:
  bool make_room(std::size_t wanted) noexcept override;
  void transmit() noexcept override;
  void end_turn() noexcept override;
  void drain_input() noexcept override;
  void disconnect() noexcept override;

  bool poll() noexcept override;
  void arm() noexcept override;

  void open_record(std::byte* start, std::size_t wanted) noexcept;
  void open_small_record() noexcept { open_record(small_.data(), small_.size()); }
  void pack_aside() noexcept;
  bool has_room_for(std::size_t wanted) noexcept;
  std::size_t read(std::size_t enough) noexcept;
  void deliver(byte_view record) noexcept;
  bool pass_to_peer(const descriptor& arena) noexcept override;
  void read_socket() noexcept override;
  void stay_awake() noexcept override;
  bool read_socket_once() noexcept;
  void wake_peer_if(std::atomic<std::uint32_t>& sleeps) noexcept;
  void socket_ready() noexcept { read_socket_once(); }
  void lose_to_garbage() noexcept;

  descriptor socket_;
  ring_mapping inbound_;
  ring_mapping outbound_;
  ring_reader reader_;
  ring_writer writer_;

  /// Where the open record starts: in the ring, in `aside_` or in `small_`.
  std::byte* record_ = nullptr;
  block_ptr aside_;
  shm_path path_;
  watch watch_;
  /// The room that the owner waits for, or 0.
  std::size_t awaited_room_ = 0;
  bool published_ = false;
  bool armed_ = false;
  bool was_empty_ = true;
  /// The rings stay mapped while their bytes are being delivered.
  bool reading_ = false;
  /// The room that is always open. It is less than `reserve_piece` settles for, so that bulk data
  /// asks for a long record.
  alignas(8) std::array<std::byte, 1016> small_{};
};

}  // namespace rdmio::detail
