#pragma once

#include <rdmio/clock.hpp>

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace rdmio {

/// The longest greeting, reply or reason for rejection.
inline constexpr std::size_t max_greeting_size = 1024;

enum class transport_kind { shm, rdma, tcp };

/// "shm", "rdma" or "tcp".
std::string_view to_string(transport_kind kind) noexcept;

/// The path that a connection takes for its small messages.
struct transport_info {
  transport_kind kind = transport_kind::tcp;
  /// The RDMA device, or empty.
  std::string device;
  /// For `auto://`, at the connecting end or after a failover: why each better transport is not
  /// used. Else empty.
  std::string reason;
  /// Whether all that the connection carries is encrypted.
  bool encrypted = false;

  std::string_view name() const noexcept { return to_string(kind); }
};

/// The transports that `auto://` may use.
struct transport_set {
  bool shm = true;
  bool rdma = true;
  bool tcp = true;

  bool operator==(const transport_set&) const = default;
};

/// Settings for one end of a connection. Each also works as a URL query of the same name, which
/// then wins: `rdma://host:7471?receive_window=16M&peer_timeout=2s`. A value out of range is
/// refused with `errc::invalid_argument`.
struct connection_options {
  /// 1 byte to 1 GiB. The smaller of both ends' values holds in both directions.
  std::size_t max_message_size = std::size_t{64} << 20;
  /// The peer may start a message while fewer bytes than this wait here unread, each message
  /// counting at least 64. A message larger than this moves only once a receive is pending.
  /// Past 64 KiB it draws on the loop's `receive_budget`. 1 KiB to 1 GiB.
  std::size_t receive_window = std::size_t{4} << 20;
  /// How soon a cut link fails the connection. 100 ms to 1 hour.
  duration peer_timeout = std::chrono::seconds(10);
  /// How long `close()` tries before it aborts. At least 1 ms.
  duration close_timeout = std::chrono::seconds(10);
  /// How long `revoke()`, or a cancelled transfer that has begun, waits for the peer. Then a
  /// card is stopped, and a new queue pair takes over. At least 1 ms.
  duration grace_period = std::chrono::seconds(1);
  /// The smallest part of a message that the peer fetches from a `buffer` or `memory`. At least 4
  /// KiB.
  std::size_t zero_copy_threshold = std::size_t{128} << 10;
  /// Whether the messages behind a loop turn's first one travel together.
  bool packing = true;
  /// What `auto://` may choose. Another scheme must be among them. As a query:
  /// `transports=shm,rdma`.
  transport_set transports = {};

  /// RDMA: use only these devices, such as "mlx5_0" or "mlx5_0,mlx5_1". Empty allows all.
  std::string_view device = {};
  /// RDMA: the most receive buffers, and so the most credits that the peer holds. 4 to 4096.
  unsigned queue_depth = 64;
  /// RDMA: the payload of one packet of a busy connection. 2 KiB to 1 MiB, rounded up to a power
  /// of two. It does not limit the size of messages.
  std::size_t packet_size = std::size_t{64} << 10;
  /// RDMA: how often the card repeats an unanswered packet. 0 to 6, since 7 can mean for ever.
  unsigned retry_count = 6;
  /// RDMA: outstanding reads, 1 to 255; lowered to what both cards can do.
  unsigned read_depth = 16;
  /// RDMA: whether the card serves atomics on this end's windows, if both ends' cards can. Unless
  /// this is set, it does only if they are atomic with the processor's, and else the loop does.
  /// `true` also takes a card whose atomics are atomic only among themselves, except with
  /// `auto://`. One that the card has when its queue pair stops fails, with its outcome unknown.
  std::optional<bool> card_atomics = std::nullopt;
  /// RDMA: receive through one queue with the loop's other connections that ask for it, in packets
  /// of 2 KiB. Only for trusted peers: one that breaks flow control can fail the others. Where the
  /// card has no such queue, or it is full, the connection gets its own.
  bool shared_receives = false;

  /// `verbs://`: the port of the device, counted from 1. 0 takes an active one.
  unsigned port = 0;
  /// `verbs://`: the index of the GID to send from, 0 to 255. Without one, RoCE takes the v2 GID of
  /// the socket's address, and InfiniBand goes by LID.
  std::optional<unsigned> gid = std::nullopt;
  /// `verbs://`: the service level of this end's packets, 0 to 15.
  unsigned service_level = 0;
  /// RDMA: their traffic class, 0 to 255. On RoCE v2 it is the IP header's: 4 × DSCP + ECN. With
  /// rdma_cm, 0 leaves the host's default.
  unsigned traffic_class = 0;

  /// `qpid://`: the version of the wire that a client asks for, 0 or 1. A listener takes both.
  unsigned qpid_version = 1;

  /// shm: the size of the ring towards this end. 16 KiB to 64 MiB, rounded up to a power of two.
  std::size_t ring_size = std::size_t{512} << 10;
  /// shm: whether the peer may run as another user.
  bool allow_other_users = false;

  /// RDMA: whether this end may hand out keys that work on every connection of its card, so that
  /// another peer could guess them. Without them, what the card cannot confine to one connection is
  /// served by the loop or copied, and a dma-buf cannot be exposed.
  bool shared_keys = false;

  /// `verbs://`: the key of the InfiniBand partition to use, with or without its membership bit.
  /// Without one, a client takes the first of which its port is a full member, and a server the
  /// client's.
  std::optional<unsigned> pkey = std::nullopt;

  /// The most pairs of cards to use at once, up to 16, or on TCP of interfaces. 1 keeps to the
  /// first. 0 means 16 for the cards of `auto://` and `verbs://`, and for a listener on all
  /// addresses, and otherwise 1. The smaller of both ends' values holds.
  unsigned rails = 0;

  /// Credentials, with which the ends prove who they are by TLS 1.3: either a key that both have,
  /// as `rdmio keygen` or `openssl rand -hex 32` writes it,
  std::string_view psk_file = {};
  /// or PEM files of this end's certificate with its chain, of its private key, and of the
  /// authorities that it trusts. A listener needs the first two, and with the third it demands a
  /// certificate of each client. A client needs the third. A listener follows changes to its files.
  std::string_view cert_file = {};
  std::string_view key_file = {};
  std::string_view ca_file = {};
  /// In place of each of those four: what its file would hold. These do not work as a query.
  std::string_view psk = {};
  std::string_view cert = {};
  std::string_view key = {};
  std::string_view ca = {};
  /// For a client: the name that the server's certificate must have, if not the URL's host.
  std::string_view server_name = {};
  /// With credentials: if both ends turn this off, each path is authenticated, and then carries
  /// plain text with zero copy. Only for a fabric on which nobody reads or changes packets.
  bool encrypt = true;

  bool operator==(const connection_options&) const = default;
};

/// Trivially copyable, so that g++ 12 compiles it rightly inside a `co_await` expression.
/// `connect` copies the text that it points to.
struct connect_options {
  /// Up to 1 KiB of any bytes, for the server's filter and its `connection::greeting()`.
  std::string_view greeting = {};
  /// For everything from the name look-up to the server's reply, retries included. As a query too.
  duration timeout = std::chrono::seconds(10);
  /// Keeps trying until `timeout` while the server is not up or has no room. As a query too.
  bool retry = false;
  connection_options connection = {};
};

namespace detail {

inline constexpr std::array credential_options{
    &connection_options::psk_file, &connection_options::cert_file, &connection_options::key_file,
    &connection_options::ca_file,  &connection_options::psk,       &connection_options::cert,
    &connection_options::key,      &connection_options::ca};

/// Options for a later `connect`, with a copy of all the text that they point to.
class kept_connect_options {
 public:
  explicit kept_connect_options(const connect_options& given) : options_(given) {
    for_each_text(options_, [this](std::string_view text) { texts_ += text; });
  }

  /// It points into this object.
  connect_options view() const noexcept {
    connect_options made = options_;
    std::string_view rest = texts_;
    for_each_text(made, [&rest](std::string_view& text) {
      text = rest.substr(0, text.size());
      rest.remove_prefix(text.size());
    });
    return made;
  }

 private:
  template <class Visit>
  static void for_each_text(connect_options& options, Visit visit) {
    visit(options.greeting);
    visit(options.connection.device);
    visit(options.connection.server_name);
    for (const auto member : credential_options) visit(options.connection.*member);
  }

  /// Only the sizes of its texts count.
  connect_options options_;
  std::string texts_;
};

}  // namespace detail

/// What a listener's filter sees. The views last for the call.
struct connect_request {
  std::string_view peer_address;
  std::string_view greeting;
  transport_kind transport;
  /// As `connection::peer_identity`.
  std::string_view peer_identity = {};
};

/// A filter's answer. A reply past 1 KiB rejects the client with a reason that says so.
struct verdict {
  static verdict accept(std::string reply = {}) { return {true, std::move(reply)}; }
  static verdict reject(std::string reason = {}) { return {false, std::move(reason)}; }

  bool accepted = false;
  std::string reply;
};

struct listen_options {
  /// The reply to every client, up to 1 KiB, unless there is a filter.
  std::string_view greeting = {};
  /// Decides on each client, on the thread of the loop that would serve it. If it throws, the
  /// client is dropped and the loop's `run` throws.
  std::function<verdict(const connect_request&)> filter = {};
  /// The most connections that wait for `accept()`; more are refused unless the program is
  /// accepting. 1 to 65,535. As a query too. Sixteen times as many, from 1,024 to 65,536, may be in
  /// their handshake, where a newcomer displaces the oldest.
  unsigned backlog = 1024;
  /// How long a client has to finish its handshake. As a query too.
  duration handshake_timeout = std::chrono::seconds(10);
  connection_options connection = {};
};

}  // namespace rdmio
