#pragma once

#include <optional>
#include <vector>

#include "connection/connection_core.hpp"
#include "path/tls/tls_terms.hpp"
#include "transport/transport.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

class tls_link;

inline constexpr std::size_t max_setup_payload = link::assured_room - frame_header_size;

struct setup_frame {
  frame_header header;
  std::vector<std::byte> payload;
};

/// Owns a link until it becomes a connection, and lets a coroutine talk on it, one frame at a time.
/// With credentials, no frame passes in either direction before `secure`.
class handshake final : public link_events {
 public:
  class [[nodiscard]] next_operation : public awaitable<next_operation, waiting_node<setup_frame>> {
   public:
    next_operation(handshake& source, bool for_room) noexcept
        : source_(source), for_room_(for_room) {}

    scheduler* home() const noexcept { return &source_.loop_; }
    bool start(const start_context& context) noexcept;
    void cancel(errc why) noexcept;

   private:
    friend handshake;

    handshake& source_;
    bool for_room_;
  };

  handshake(loop_core& loop, const link_settings& settings) noexcept
      : loop_(loop), settings_(settings) {}
  handshake(const handshake&) = delete;
  virtual ~handshake() = default;

  /// Takes the link that was opened with this as its events.
  result<void> attach(result<link_ptr> opened);
  /// Puts TLS on that link, if the settings ask for it and it has none yet.
  void secure(tls_terms terms);
  /// After a frame has come: the name that the peer has proved, if any.
  std::string peer_identity() const;
  const link_settings& settings() const noexcept { return settings_; }
  /// For a link of `auto://`, whose connection may fall back to TCP.
  void set_meeting_point(const meeting_point& met) { met_ = met; }
  /// Its connection is to be a rail of another.
  void become_rail() noexcept { is_rail_ = true; }
  const link_description& description() const noexcept { return link_->description(); }
  const link_capabilities& can() const noexcept { return link_->can(); }
  /// What stands for the peer's `hello` or `welcome` on a wire that has neither.
  std::optional<hello> implied_hello() const;
  bool is_for_bulk() const noexcept { return link_->bulk() != nullptr; }
  bool has_link() const noexcept { return link_ != nullptr; }
  /// Its events must be handed on at once.
  link_ptr take_link() noexcept;
  bool probe_peer() noexcept { return link_->probe_peer(); }
  bool broken() const noexcept { return failure_.has_value(); }

  /// A fresh link has room. For a later frame, wait for `room` first.
  /// If the link has failed, `next` says so.
  void send(frame_type type, byte_view payload, std::uint8_t flags = 0) noexcept;
  next_operation next() noexcept { return {*this, false}; }
  /// Yields an empty frame.
  next_operation room() noexcept { return {*this, true}; }

  // The client's steps.
  /// Without `all`, it asks only for the first of the routes.
  task<result<routes>> survey(bool all);
  task<result<core_ptr>> greet(std::string greeting, std::string why_this_path);

  /// The server's last step.
  result<core_ptr> welcome(const hello& client, std::string reply);

  std::size_t on_input(byte_view bytes, block* holder) noexcept override;
  void on_room() noexcept override { wake(); }
  void on_lost(error cause) noexcept override;

 private:
  /// A server has its `client`'s by then.
  result<std::vector<std::byte>> our_hello(std::string greeting, const hello* client);
  result<join_ticket> issue_ticket() const;
  result<core_ptr> open_with(const hello& peer, bool is_client);
  bool awaits_tls() const noexcept { return settings_.secured && tls_ == nullptr; }
  void leave_tls_if_agreed() noexcept;
  bool is_expected(frame_type type) const noexcept;
  std::size_t take_frames(byte_view bytes, block* holder) noexcept;
  result<bool> take_frame(frame_header header, byte_view payload);
  void give_up(error cause) noexcept;
  bool answer(next_operation& asking) noexcept;
  void wake() noexcept;

  loop_core& loop_;
  const link_settings& settings_;
  link_ptr link_;
  /// The same, from `secure` on.
  tls_link* tls_ = nullptr;
  /// Has it once the link has left TLS, since that may be inside one of its events.
  link_ptr left_tls_;
  /// What has come before `secure`.
  std::vector<std::byte> early_;
  bool has_heard_ = false;
  /// The peer has begun TLS, and this end has no credentials.
  bool is_deaf_ = false;
  std::optional<meeting_point> met_;
  bool is_rail_ = false;
  /// From our `hello` or `welcome` on.
  std::optional<window_claim> window_;
  std::optional<route_table> routes_;
  list<next_operation, operation_node> waiting_;
  std::optional<setup_frame> frame_;
  std::optional<error> failure_;

  /// Set while a client waits for its welcome. Messages can follow that in the same packet, so the
  /// connection must exist before the coroutine runs again.
  std::optional<std::string> why_this_path_;
  core_ptr opened_;
};

}  // namespace rdmio::detail
