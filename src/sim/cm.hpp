#pragma once

#include <rdma/rdma_cma.h>

#include <deque>
#include <vector>

#include "sim/world.hpp"

// The connection manager: librdmacm, and the kernel's part behind it.
namespace rdmio::sim {

struct queue_pair;

// InfiniBand's messages have a fixed size, so the receiver cannot tell how much was sent.
inline constexpr std::size_t request_data_bytes = 56;
inline constexpr std::size_t reply_data_bytes = 196;
inline constexpr std::size_t reject_data_bytes = 148;

/// What one end tells the other while connecting.
struct connection_terms {
  std::vector<std::uint8_t> private_data;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  bool shared_receives = false;
  std::uint32_t qp_num = 0;
  std::uint32_t first_psn = 0;
};

struct queued_cm_event {
  connection_id* id = nullptr;
  connection_id* listener = nullptr;  ///< for a connection request
  rdma_cm_event_type type = {};
  int status = 0;
  connection_terms peer_terms = {};

  /// The id whose channel carries the event, and which it counts against.
  connection_id* owner() const { return listener != nullptr ? listener : id; }
};

struct event_channel : object, rdma_event_channel {
  static constexpr object_kind tag = object_kind::event_channel;

  std::deque<queued_cm_event> events;
  ready_flag ready;
};

struct connection_event : object, rdma_cm_event {
  static constexpr object_kind tag = object_kind::connection_event;

  std::uint32_t owner = 0;
  std::vector<std::uint8_t> private_data;
};

/// In the order that an id passes through them.
enum class cm_state {
  idle,
  bound,
  listening,
  resolving,
  address_resolved,
  route_resolved,
  connecting,  ///< the request is sent
  replied,     ///< the reply is here, and the program has not fetched it
  requested,   ///< waits for accept or reject
  accepted,    ///< the reply is sent
  connected,
  disconnecting,  ///< this end asked, and waits for the answer
  peer_left,      ///< the peer asked, and waits for ours
  closed,
};

struct connection_id : object, rdma_cm_id {
  static constexpr object_kind tag = object_kind::connection_id;

  cm_state state = cm_state::idle;
  endpoint local;
  endpoint remote;
  card* remote_card = nullptr;
  std::uint32_t peer = 0;  ///< the number of the id at the other end, once known
  bool passive = false;
  connection_terms ours;
  connection_terms theirs;
  ibv_mtu path_mtu = IBV_MTU_1024;
  std::uint32_t own_qp = 0;    ///< the number of the queue pair that rdma_create_qp made
  duration last_arrival = {};  ///< of its messages, which stay in order

  int backlog = 0;
  int waiting_requests = 0;
  bool reuse_address = false;
  bool one_family = false;
  std::uint8_t ack_timeout = 17;  ///< 0.54 s
};

inline connection_id& id_of(rdma_cm_id* id) { return *static_cast<connection_id*>(id); }
inline event_channel& channel_of(rdma_event_channel* channel) {
  return *static_cast<event_channel*>(channel);
}

// cm_channel.cpp
void queue_event(world& w, queued_cm_event event);

// cm_address.cpp
/// Puts an id on a card. Returns an errno value.
int attach(world& w, connection_id& id, card& home);
void publish_addresses(connection_id& id);
void release_port(world& w, connection_id& id);
connection_id* listener_at(world& w, const card& home, const endpoint& address);

// cm_connection.cpp
/// The queue pair that librdmacm moves between states for this id, if any.
queue_pair* managed_queue_pair(world& w, const connection_id& id);
/// Takes the queue pair to RTS with what both ends agreed. Returns false if it is gone or failed.
bool connect_queue_pair(world& w, connection_id& id);
/// What librdmacm does with a reply or a rejection inside rdma_get_cm_event.
void process_fetched(world& w, queued_cm_event& event);

// cm_wire.cpp: the messages between two ids.
duration cm_delay(world& w);
void send_request_message(world& w, connection_id& id);
void send_reply(world& w, connection_id& id);
void send_ready(world& w, connection_id& id);
void send_rejection(world& w, connection_id& id, std::vector<std::uint8_t> private_data);
void send_disconnect(world& w, connection_id& id);
void establish(world& w, connection_id& id);
/// Closes an id, and tells its peer whatever its state calls for.
void hang_up(world& w, connection_id& id);
void close_silently(connection_id& id);
/// On iWARP, a queue pair that fails or goes away takes its TCP connection along.
void abort_stream(world& w, const queue_pair& qp);
void note_first_packet(world& w, queue_pair& qp);

}  // namespace rdmio::sim
