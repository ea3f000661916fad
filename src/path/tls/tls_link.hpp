#pragma once

#include <vector>

#include "path/tls/handshake_pacer.hpp"
#include "path/tls/tls_session.hpp"
#include "transport/replay_log.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

/// Frames in TLS records on a transport's link. It has no `direct_path`, so all that a connection
/// moves is encrypted, and no key to memory leaves the host.
///
/// It takes one frame before the peer has proved itself, and holds that until then. It has room
/// only while the transport has room for the records, so that closing loses no more than there.
/// Its counts and its replay are of plain text, since another link has other keys.
///
/// tls_link.cpp has the data path; tls_link_lifetime.cpp has the handshake and the ways to end.
class tls_link final : public link, private link_events, private handshake_pacer::client {
 public:
  /// It takes `transport` unless it throws.
  tls_link(link_ptr& transport, const link_settings& settings, tls_terms terms,
           link_events& events);

  /// Begins the handshake, with the input that had come before. It may call the events.
  void start(byte_view early) noexcept;
  const tls_session& session() const noexcept { return session_; }
  link& transport() const noexcept { return *transport_; }
  /// Leaves TLS behind the frames that have passed, as the peer must too. Its owner gets the
  /// transport's events, and any input that was behind those frames.
  link_ptr unwrap() noexcept;

  bulk_path* bulk() noexcept override { return transport_->bulk(); }
  void keep_for_replay() noexcept override;
  void confirm(std::uint64_t bytes) noexcept override;
  void set_has_alternatives(bool has) noexcept override { transport_->set_has_alternatives(has); }
  bool is_silent(bool waiting) noexcept override { return transport_->is_silent(waiting); }
  link_remains suspend() noexcept override;
  std::uint64_t bytes_written() const noexcept override { return sealed_ + unsealed().size(); }
  std::uint64_t bytes_received() const noexcept override { return received_; }
  bool peer_has_gone() const noexcept override;
  duration patience_left() const noexcept override { return transport_->patience_left(); }
  bool probe_peer() noexcept override { return transport_->probe_peer(); }
  connection_stats stats() const noexcept override { return transport_->stats(); }

 private:
  bool make_room(std::size_t wanted) noexcept override;
  bool send_directly(byte_view fragment, std::uint8_t flags) noexcept override;
  void transmit() noexcept override;
  void end_turn() noexcept override;
  void drain_input() noexcept override {}
  void disconnect() noexcept override;

  std::size_t on_input(byte_view bytes, block* holder) noexcept override;
  void on_room() noexcept override;
  void on_receipt_due() noexcept override;
  void on_lost(error cause) noexcept override;
  void take_step() noexcept override;

  byte_view unsealed() const noexcept {
    return output_ && last_cursor() != nullptr ? byte_view(output_->data, last_cursor())
                                               : byte_view();
  }
  void seal() noexcept;
  void encrypt(byte_view plain) noexcept;
  void renew_keys_if_due() noexcept;

  bool is_listening() const noexcept { return !closed() && !deaf_; }
  std::size_t take_first_input(byte_view bytes) noexcept;
  std::size_t take_frames(byte_view bytes) noexcept;
  void take_records(byte_view records) noexcept;
  void shake_hands() noexcept;
  void decrypt() noexcept;
  bool decrypt_once() noexcept;
  void fail(error cause) noexcept;

  link_ptr transport_;
  heap_pool& pool_;
  record_writer writer_;
  tls_session session_;

  /// Null once the peer has proved itself, and at the end that dials.
  handshake_pacer* pacer_;
  /// Input that waits for its step.
  std::vector<std::byte> waiting_;
  /// What has become of the transport meanwhile.
  std::optional<error> loss_behind_step_;
  bool has_heard_ = false;
  bool has_stepped_ = false;
  bool established_ = false;
  /// No more input may be delivered.
  bool deaf_ = false;
  bool peer_has_closed_ = false;

  block_ptr input_;
  /// The start of a frame, at the front of `input_`.
  std::size_t leftover_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t received_at_receipt_ = 0;
  /// Of the transport's bytes.
  std::uint64_t wire_received_ = 0;

  block_ptr output_;
  std::uint64_t sealed_ = 0;
  /// Null unless another link may take over.
  std::unique_ptr<replay_log> sent_;
  std::uint64_t records_under_key_ = 0;
  time_point key_made_;
};

}  // namespace rdmio::detail
