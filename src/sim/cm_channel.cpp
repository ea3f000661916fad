// Event channels, the life of an id, and fetching events.
#include <algorithm>
#include <cstring>

#include "sim/cm.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

/// Takes the events that count against `id` off its channel.
std::vector<queued_cm_event> take_events(world& w, const connection_id& id) {
  event_channel& channel = channel_of(id.channel);
  std::vector<queued_cm_event> taken;
  std::erase_if(channel.events, [&](const queued_cm_event& event) {
    if (event.owner() == &id) taken.push_back(event);
    return event.owner() == &id;
  });
  w.set_ready(channel.ready, !channel.events.empty());
  return taken;
}

void hand_over_request(connection_id& id, connection_id& listener) {
  --listener.waiting_requests;
  id.internal = false;
  id.context = listener.context;
  id.channel = listener.channel;
  ++channel_of(id.channel).users;
}

connection_event& publish(world& w, queued_cm_event queued) {
  auto& event = w.create<connection_event>(nullptr);
  event.id = queued.id;
  event.listen_id = queued.listener;
  event.event = queued.type;
  event.status = queued.status;
  event.owner = queued.owner()->number;
  ++queued.owner()->unacknowledged;

  connection_terms& terms = queued.peer_terms;
  event.private_data = std::move(terms.private_data);
  rdma_conn_param& shown = event.param.conn;
  shown.private_data = event.private_data.empty() ? nullptr : event.private_data.data();
  shown.private_data_len = static_cast<std::uint8_t>(event.private_data.size());
  shown.responder_resources = terms.initiator_depth;
  shown.initiator_depth = terms.responder_resources;
  if (queued.id->home == nullptr || queued.id->home->iwarp()) return event;
  shown.retry_count = terms.retry_count;
  shown.rnr_retry_count = terms.rnr_retry_count;
  shown.srq = terms.shared_receives ? 1 : 0;
  shown.qp_num = terms.qp_num;
  return event;
}

void dismantle_id(world& w, connection_id& id) {
  if (id.qp != nullptr && w.find<queue_pair>(id.own_qp) != nullptr) {
    w.violate(rule::destruction_order, id, "rdma_destroy_id before its queue pair was destroyed");
  }
  hang_up(w, id);
  release_port(w, id);
  for (const queued_cm_event& event : take_events(w, id)) {
    if (event.listener == nullptr) continue;
    hang_up(w, *event.id);
    w.retire(*event.id);
  }
  --channel_of(id.channel).users;
}

int set_option(connection_id& id, int name, const void* value, std::size_t size) {
  if (name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT) {
    if (size != sizeof(std::uint8_t)) return EINVAL;
    if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
      id.ack_timeout = std::min<std::uint8_t>(*static_cast<const std::uint8_t*>(value), 31);
    }
    return 0;
  }
  if (name != RDMA_OPTION_ID_REUSEADDR && name != RDMA_OPTION_ID_AFONLY) return ENOSYS;
  if (size != sizeof(int) || id.state > cm_state::bound) return EINVAL;
  int enabled = 0;
  std::memcpy(&enabled, value, sizeof enabled);
  (name == RDMA_OPTION_ID_REUSEADDR ? id.reuse_address : id.one_family) = enabled != 0;
  return 0;
}

}  // namespace

void queue_event(world& w, queued_cm_event event) {
  event_channel& channel = channel_of(event.owner()->channel);
  channel.events.push_back(std::move(event));
  w.set_ready(channel.ready, true);
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

rdma_event_channel* rdma_create_event_channel() {
  rdma_event_channel* created = nullptr;
  const int error = enter("rdma_create_event_channel", [&](world& w) {
    if (w.cards.empty()) return ENODEV;
    auto& channel = w.create<event_channel>(nullptr);
    channel.fd = channel.ready.fd();
    if (channel.fd < 0) {
      w.retire(channel);
      return EMFILE;
    }
    created = &channel;
    return 0;
  });
  return null_on(error, created);
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const world_lock lock;
  world* w = lock.get();
  if (w == nullptr || !may_destroy(*w, channel_of(channel), "rdma_destroy_event_channel")) return;
  channel_of(channel).ready.close();
  w->retire(channel_of(channel));
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return minus_one_on(enter("rdma_create_id", [&](world& w) {
    if (channel == nullptr || ps != RDMA_PS_TCP) return EOPNOTSUPP;
    if (!check_alive(w, channel_of(channel), "rdma_create_id")) return EINVAL;
    auto& created = w.create<connection_id>(nullptr);
    created.channel = channel;
    created.context = context;
    created.ps = ps;
    created.qp_type = IBV_QPT_RC;
    ++channel_of(channel).users;
    *id = &created;
    return 0;
  }));
}

int rdma_destroy_id(rdma_cm_id* id) {
  return minus_one_on(destroy<connection_id>("rdma_destroy_id", id, dismantle_id));
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return minus_one_on(
      enter<connection_id>("rdma_migrate_id", id, [&](world& w, connection_id& moved) {
        if (channel == nullptr) return EOPNOTSUPP;
        if (!check_alive(w, channel_of(channel), "rdma_migrate_id")) return EINVAL;
        if (moved.unacknowledged != 0) {
          w.violate(rule::unacknowledged_events, moved,
                    "rdma_migrate_id would wait for ever for a fetched event to be acknowledged");
        }
        auto carried = take_events(w, moved);
        --channel_of(moved.channel).users;
        moved.channel = channel;
        ++channel_of(channel).users;
        for (queued_cm_event& event : carried) queue_event(w, std::move(event));
        return 0;
      }));
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, std::size_t optlen) {
  return minus_one_on(
      command<connection_id>("rdma_set_option", id, [&](world&, connection_id& changed) {
        return level == RDMA_OPTION_ID ? set_option(changed, optname, optval, optlen) : ENOSYS;
      }));
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return minus_one_on(
      enter<event_channel>("rdma_get_cm_event", channel, [&](world& w, event_channel& source) {
        if (const int error = await_event(w, source, source.ready, source.events)) return error;
        queued_cm_event next = std::move(source.events.front());
        source.events.pop_front();
        w.set_ready(source.ready, !source.events.empty());
        if (next.listener != nullptr) hand_over_request(*next.id, *next.listener);
        process_fetched(w, next);
        *event = &publish(w, std::move(next));
        return 0;
      }));
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const world_lock lock;
  world* w = lock.get();
  if (w == nullptr || event == nullptr) return minus_one_on(EINVAL);
  auto& fetched = *static_cast<connection_event*>(event);
  if (!check_alive(*w, fetched, "rdma_ack_cm_event")) return minus_one_on(EINVAL);
  if (auto* owner = w->find<connection_id>(fetched.owner)) --owner->unacknowledged;
  // The real event is freed here, so whoever reads it later must not get away with it.
  std::ranges::fill(fetched.private_data, 0xdd);
  *event = {};
  w->retire(fetched);
  return 0;
}
