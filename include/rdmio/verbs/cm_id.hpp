#pragma once

#include <rdma/rdma_cma.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace rdmio::detail {
struct cm_id_state;
}

namespace rdmio::verbs {

class cm_channel;

/// The most private data that InfiniBand and RoCE carry. They pad it with zeros and lose its
/// length.
inline constexpr std::size_t max_connect_data = 56;
inline constexpr std::size_t max_accept_data = 196;
inline constexpr std::size_t max_reject_data = 148;
/// The most that iWARP carries, in any of the three.
inline constexpr std::size_t max_private_data = 255;

struct connection_parameters {
  std::uint8_t responder_resources = 1;  ///< Reads and atomics that the peer may have in flight.
  std::uint8_t initiator_depth = 1;      ///< Those that this end may have in flight.
  std::uint8_t retry_count = 6;          ///< Ignored by `accept`. Soft-RoCE takes 7 as endless.
  std::uint8_t rnr_retry_count = 0;      ///< For the peer's sends; 7 is endless. Not on iWARP.
  bool flow_control = true;
};

/// A listener, or one end of a connection. Keeps its channel alive.
///
/// One thread at a time may use it, while others fetch the channel's events or destroy its queue
/// pair. Steps that involve the network end with an event. While its queue pair lives so does the
/// id, and its events keep coming.
class cm_id : public owner<rdma_cm_id, detail::cm_id_state> {
 public:
  cm_id() = default;

  /// `tag` comes back in each of the id's events.
  [[nodiscard]] static result<cm_id> create(const cm_channel& channel, std::uint64_t tag = 0);
  /// The id from a connection request starts with tag 0.
  void set_tag(std::uint64_t tag) const;

  /// Set these two before `bind`.
  [[nodiscard]] result<> set_reuse_address(bool reuse) const;
  [[nodiscard]] result<> set_ipv6_only(bool only) const;
  /// Set this before `resolve_route` or `listen`.
  [[nodiscard]] result<> set_type_of_service(std::uint8_t type) const;
  /// 4.096 µs times 2 to this power, at most 31. Set it before `connect` or `accept`.
  [[nodiscard]] result<> set_ack_timeout(std::uint8_t exponent) const;

  /// Port 0 picks a free one. A wildcard address spans all devices.
  [[nodiscard]] result<> bind(const sockaddr* address) const;
  [[nodiscard]] result<> listen(int backlog) const;

  /// Ends with ADDR_RESOLVED, which binds the id to a device, or ADDR_ERROR.
  [[nodiscard]] result<> resolve_address(const sockaddr* peer, std::chrono::milliseconds timeout,
                                         const sockaddr* source = nullptr) const;
  /// Ends with ROUTE_RESOLVED or ROUTE_ERROR.
  [[nodiscard]] result<> resolve_route(std::chrono::milliseconds timeout) const;
  /// The path, once the route is resolved. iWARP has none.
  std::optional<ibv_sa_path_rec> path() const noexcept;
  /// Takes the place of `resolve_route`, for instance with an earlier id's path and a smaller MTU.
  /// Ends with ROUTE_RESOLVED.
  [[nodiscard]] result<> set_path(const ibv_sa_path_rec& path) const;

  /// Needs a queue pair on the id. Ends with ESTABLISHED, REJECTED, UNREACHABLE or CONNECT_ERROR.
  /// On Soft-iWARP this blocks while TCP connects, and may report a refusal itself; destroying the
  /// queue pair waits for it.
  [[nodiscard]] result<> connect(const connection_parameters& parameters = {},
                                 std::span<const std::byte> private_data = {}) const;
  /// Needs a queue pair on the id. Data may arrive before ESTABLISHED, so post receives first.
  [[nodiscard]] result<> accept(const connection_parameters& parameters = {},
                                std::span<const std::byte> private_data = {}) const;
  [[nodiscard]] result<> reject(std::span<const std::byte> private_data = {}) const;
  /// Call it at both ends. On iWARP only `queue_pair::to_error` is sure to flush the requests.
  [[nodiscard]] result<> disconnect() const;
  /// Passes on IBV_EVENT_COMM_EST. It is no error if the connection is established already.
  [[nodiscard]] result<> notify(ibv_event_type event = IBV_EVENT_COMM_EST) const;

  /// Moves the id and its pending events to another channel.
  [[nodiscard]] result<> migrate(const cm_channel& channel) const;

  /// Of family AF_UNSPEC until they are known.
  sockaddr_storage local_address() const;
  sockaddr_storage peer_address() const;
  /// The context that the id is bound to, or null. See `device::borrow`.
  ibv_context* device_context() const noexcept { return native()->verbs; }
  /// The port of that device, counted from 1.
  std::uint8_t device_port() const noexcept { return native()->port_num; }

 private:
  friend cm_channel;

  explicit cm_id(const std::shared_ptr<detail::cm_id_state>& state) noexcept;
};

}  // namespace rdmio::verbs
