#include "sim/faults.hpp"

#include <utility>

#include "sim/cm.hpp"
#include "sim/device.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

template <class T>
std::vector<T*> all_on(world& w, const card& home) {
  auto found = w.all<T>();
  std::erase_if(found, [&](const T* each) { return each->home != &home; });
  return found;
}

/// An id whose connection request the program has not fetched gets no events.
void tell(world& w, connection_id& id, rdma_cm_event_type type, int status = 0) {
  if (!id.internal) queue_event(w, {.id = &id, .type = type, .status = status});
}

void resume_all(world& w) {
  for (queue_pair* qp : w.all<queue_pair>()) resume_sending(w, *qp);
}

}  // namespace

void set_link(world& w, card& home, bool up) {
  home.cut = !up;
  if (up) resume_all(w);
}

void set_port(world& w, card& home, bool up) {
  if (std::exchange(home.port_down, !up) == !up || home.removed) return;
  raise_event(w, home, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  if (up) resume_all(w);
}

void kill_process(world& w, const card& home) {
  using enum cm_state;
  if (home.removed) return;
  for (connection_id* id : all_on<connection_id>(w, home)) {
    const cm_state before = id->state;
    hang_up(w, *id);
    release_port(w, *id);
    if (before == connected || before == disconnecting) {
      tell(w, *id, RDMA_CM_EVENT_DISCONNECTED);
    } else if (before == resolving || before == connecting || before == accepted ||
               before == listening) {
      tell(w, *id, RDMA_CM_EVENT_CONNECT_ERROR, -ECONNABORTED);
    }
  }
  for (queue_pair* qp : all_on<queue_pair>(w, home)) fail_queue_pair(w, *qp);
}

bool fail_one_pair(world& w, const card& home) {
  auto pairs = all_on<queue_pair>(w, home);
  std::erase_if(pairs, [](const queue_pair* qp) { return qp->true_state() != IBV_QPS_RTS; });
  if (pairs.empty() || home.removed) return false;
  queue_pair& chosen = *pairs[w.below(pairs.size())];
  raise_event(w, chosen.context, chosen, IBV_EVENT_QP_FATAL);
  fail_queue_pair(w, chosen);
  return true;
}

void remove_card(world& w, card& home) {
  if (std::exchange(home.removed, true)) return;
  for (connection_id* id : all_on<connection_id>(w, home)) {
    close_silently(*id);
    tell(w, *id, RDMA_CM_EVENT_DEVICE_REMOVAL);
  }
  for (queue_pair* qp : all_on<queue_pair>(w, home)) discard_work(w, *qp);
  raise_event(w, home, IBV_EVENT_DEVICE_FATAL);
}

void announce_failover(world& w, const card& home) {
  if (home.removed) return;
  for (connection_id* id : all_on<connection_id>(w, home)) tell(w, *id, RDMA_CM_EVENT_ADDR_CHANGE);
  raise_event(w, home, IBV_EVENT_GID_CHANGE);
}

}  // namespace rdmio::sim
