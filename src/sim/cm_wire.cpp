// The messages between two connection ids, and what each does on arrival.
#include <algorithm>
#include <utility>

#include "sim/cm.hpp"
#include "sim/device.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

using enum cm_state;

// InfiniBand's connection manager sends a message 16 times, 4.3 s apart.
constexpr duration resend_interval = 4295ms;
constexpr int attempts = 16;
constexpr duration patience = resend_interval * attempts;

constexpr int no_listener_reason = 8;
constexpr int stale_reason = 10;
constexpr int consumer_reason = 28;

void carry(world& w, const card& from, const card& to, int attempts_left,
           std::function<void()> arrive) {
  if (from.online() && to.online() && from.iwarp() == to.iwarp()) return arrive();
  if (attempts_left == 1) return;
  w.after(resend_interval, [&w, &from, &to, attempts_left, arrive = std::move(arrive)] {
    carry(w, from, to, attempts_left - 1, arrive);
  });
}

/// The message travels on even if its sender is destroyed.
void send(world& w, connection_id& sender, std::function<void()> arrive) {
  sender.last_arrival = std::max(sender.last_arrival, w.elapsed() + cm_delay(w));
  w.after(sender.last_arrival - w.elapsed(),
          [&w, from = sender.home, to = sender.remote_card, arrive = std::move(arrive)] {
            carry(w, *from, *to, attempts, arrive);
          });
}

template <class Arrive>
void send_to_peer(world& w, connection_id& sender, Arrive arrive) {
  send(w, sender, [&w, peer = sender.peer, arrive = std::move(arrive)] {
    if (auto* receiver = w.find<connection_id>(peer)) arrive(w, *receiver);
  });
}

/// Changing state also cancels the timeout of the state before.
void enter_state(connection_id& id, cm_state state) {
  id.state = state;
  ++id.epoch;
}

void fail_stream_queue_pair(world& w, const connection_id& id) {
  auto* qp = w.find<queue_pair>(id.ours.qp_num);
  if (qp != nullptr && id.home->iwarp()) fail_queue_pair(w, *qp);
}

void end_with(world& w, connection_id& id, rdma_cm_event_type type, int status,
              std::vector<std::uint8_t> private_data = {}) {
  enter_state(id, closed);
  queue_event(w, {.id = &id,
                  .type = type,
                  .status = status,
                  .peer_terms = {.private_data = std::move(private_data)}});
  fail_stream_queue_pair(w, id);
}

void give_up_later(world& w, connection_id& id, rdma_cm_event_type type) {
  w.after(patience, id, [&w, &id, type] { end_with(w, id, type, -ETIMEDOUT); });
}

void maybe_leave_timewait(world& w, connection_id& id) {
  if (id.home->iwarp() || w.one_in(2)) return;
  w.after(1s + w.up_to(1s), id,
          [&w, &id] { queue_event(w, {.id = &id, .type = RDMA_CM_EVENT_TIMEWAIT_EXIT}); });
}

void on_disconnect_answer(world& w, connection_id& id) {
  if (id.state != disconnecting) return;
  end_with(w, id, RDMA_CM_EVENT_DISCONNECTED, 0);
  maybe_leave_timewait(w, id);
}

void on_rejection(world& w, connection_id& id, int reason, std::vector<std::uint8_t> data = {}) {
  // An id that the program has not accepted gets no events. Its rdma_accept fails instead.
  if (id.state == requested) return enter_state(id, closed);
  // A server that leaves before the client's last packet rejects a client that is connected by
  // then.
  const bool crossed = id.state == connected && !id.home->iwarp();
  if (id.state != connecting && id.state != replied && id.state != accepted && !crossed) return;
  if (!id.home->iwarp()) {
    data.resize(reject_data_bytes);
  } else if (w.one_in(2)) {
    data.clear();
  }
  end_with(w, id, RDMA_CM_EVENT_REJECTED, id.home->iwarp() ? -ECONNREFUSED : reason,
           std::move(data));
}

void on_disconnect(world& w, connection_id& id) {
  if (id.state == accepted && id.home->iwarp()) establish(w, id);
  if (id.state == disconnecting) {
    send_to_peer(w, id, on_disconnect_answer);
    on_disconnect_answer(w, id);
  } else if (id.state != connected && id.state != accepted) {
    on_rejection(w, id, consumer_reason);
  } else if (id.home->iwarp()) {
    send_to_peer(w, id, on_disconnect_answer);
    end_with(w, id, RDMA_CM_EVENT_DISCONNECTED, 0);
  } else {
    // The queue pair stays as it is, and the peer gets its answer only when the program acts.
    enter_state(id, peer_left);
    queue_event(w, {.id = &id, .type = RDMA_CM_EVENT_DISCONNECTED});
  }
}

/// What a request carries, which must outlast the id that sent it.
struct request_message {
  std::uint32_t sender;
  card* from;
  card* to;
  endpoint source;
  endpoint destination;
  ibv_mtu path_mtu;
  connection_terms terms;
};

void on_request(world& w, const request_message& message) {
  auto* active = w.find<connection_id>(message.sender);
  const bool awaited = active != nullptr && active->state == connecting;
  connection_id* listener = listener_at(w, *message.to, message.destination);
  const bool stale = !message.to->iwarp() && message.to->stale_requests > 0;
  if (stale) --message.to->stale_requests;
  if (stale || listener == nullptr || listener->waiting_requests >= listener->backlog ||
      shared_context(w, *message.to) == nullptr) {
    if (!awaited) return;
    const int reason = stale                 ? stale_reason
                       : listener == nullptr ? no_listener_reason
                                             : consumer_reason;
    w.after(cm_delay(w), *active, [&w, active, reason] { on_rejection(w, *active, reason); });
    return;
  }

  auto& id = w.create<connection_id>(nullptr);
  attach(w, id, *message.to);
  id.internal = id.passive = true;
  id.ps = RDMA_PS_TCP;
  id.qp_type = IBV_QPT_RC;
  id.state = awaited ? requested : closed;
  id.local = message.destination;
  id.remote = message.source;
  id.remote_card = message.from;
  id.peer = message.sender;
  id.theirs = message.terms;
  id.path_mtu = message.path_mtu;
  id.ours.responder_resources =
      std::min(message.terms.initiator_depth, message.to->profile.max_reads);
  id.ours.initiator_depth =
      std::min(message.terms.responder_resources, message.to->profile.max_reads);
  id.ours.first_psn = static_cast<std::uint32_t>(w.below(1 << 24));
  publish_addresses(id);
  if (awaited) active->peer = id.number;
  ++listener->waiting_requests;
  queue_event(w, {.id = &id,
                  .listener = listener,
                  .type = RDMA_CM_EVENT_CONNECT_REQUEST,
                  .peer_terms = message.terms});
}

void on_reply(world& w, connection_id& id, const connection_terms& terms) {
  if (id.state != connecting) return;
  id.theirs = terms;
  if (!id.home->iwarp()) {
    enter_state(id, replied);
    queue_event(w, {.id = &id, .type = RDMA_CM_EVENT_CONNECT_RESPONSE, .peer_terms = terms});
  } else if (connect_queue_pair(w, id)) {
    enter_state(id, connected);
    queue_event(w, {.id = &id, .type = RDMA_CM_EVENT_ESTABLISHED, .peer_terms = terms});
    if (auto* peer_qp = w.find<queue_pair>(terms.qp_num)) resume_sending(w, *peer_qp);
  } else {
    hang_up(w, id);
    end_with(w, id, RDMA_CM_EVENT_CONNECT_ERROR, -EINVAL);
  }
}

}  // namespace

duration cm_delay(world& w) { return 5us + w.up_to(w.one_in(8) ? 1ms : 60us); }

void send_request_message(world& w, connection_id& id) {
  enter_state(id, connecting);
  const request_message message{id.number, id.home,     id.remote_card, id.local,
                                id.remote, id.path_mtu, id.ours};
  send(w, id, [&w, message] { on_request(w, message); });
  give_up_later(w, id, RDMA_CM_EVENT_UNREACHABLE);
}

void send_reply(world& w, connection_id& id) {
  enter_state(id, accepted);
  send_to_peer(w, id, [terms = id.ours](world& same, connection_id& active) {
    on_reply(same, active, terms);
  });
  if (id.home->iwarp()) {
    w.after(cm_delay(w), id, [&w, &id] { establish(w, id); });
  } else {
    give_up_later(w, id, RDMA_CM_EVENT_UNREACHABLE);
  }
}

void send_ready(world& w, connection_id& id) {
  enter_state(id, connected);
  send_to_peer(w, id, establish);
}

void establish(world& w, connection_id& id) {
  if (id.state != accepted) return;
  enter_state(id, connected);
  queue_event(w, {.id = &id, .type = RDMA_CM_EVENT_ESTABLISHED});
}

void send_rejection(world& w, connection_id& id, std::vector<std::uint8_t> private_data) {
  enter_state(id, closed);
  send_to_peer(w, id, [data = std::move(private_data)](world& same, connection_id& peer) {
    on_rejection(same, peer, consumer_reason, data);
  });
}

void send_disconnect(world& w, connection_id& id) {
  if (id.state == peer_left) {
    enter_state(id, closed);
    send_to_peer(w, id, on_disconnect_answer);
    maybe_leave_timewait(w, id);
  } else if (id.state == connected) {
    enter_state(id, disconnecting);
    send_to_peer(w, id, on_disconnect);
    give_up_later(w, id, RDMA_CM_EVENT_DISCONNECTED);
  }
}

void hang_up(world& w, connection_id& id) {
  if (id.state == connected || (id.state == accepted && id.home->iwarp())) {
    send_to_peer(w, id, on_disconnect);
  } else if (id.state == peer_left || id.state == disconnecting) {
    send_to_peer(w, id, on_disconnect_answer);
  } else if (id.state >= connecting && id.state <= accepted) {
    send_rejection(w, id, {});
  }
  close_silently(id);
  fail_stream_queue_pair(w, id);
}

void close_silently(connection_id& id) { enter_state(id, closed); }

void abort_stream(world& w, const queue_pair& qp) {
  auto* id = w.find<connection_id>(qp.connection);
  if (id == nullptr || !qp.home->iwarp()) return;
  establish(w, *id);
  if (id->state != connected) return;
  send_to_peer(w, *id, on_disconnect);
  enter_state(*id, disconnecting);
  w.after(cm_delay(w), *id, [&w, id] { on_disconnect_answer(w, *id); });
}

void note_first_packet(world& w, queue_pair& qp) {
  const auto* id = w.find<connection_id>(qp.connection);
  const bool early = qp.true_state() == IBV_QPS_RTR || (id != nullptr && id->state == accepted);
  if (early && !qp.home->iwarp()) raise_event(w, qp.context, qp, IBV_EVENT_COMM_EST);
}

}  // namespace rdmio::sim
