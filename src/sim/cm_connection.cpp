// The calls that connect and disconnect, and what they do to the queue pair.
#include <algorithm>

#include "sim/cm.hpp"
#include "sim/device.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

using enum cm_state;

ibv_ah_attr path_of(const connection_id& id) {
  ibv_ah_attr path{};
  path.port_num = 1;
  path.dlid = id.remote_card->lid();
  path.is_global = 1;
  path.grh.hop_limit = 64;
  path.grh.sgid_index = default_gid_index(*id.home);
  path.grh.dgid = gid_at(*id.remote_card, default_gid_index(*id.remote_card))->gid;
  return path;
}

/// The addresses are taken to be in the first partition of which the card is a full member.
std::uint16_t pkey_index_of_addresses(const card& home) {
  const auto full = std::ranges::find_if(home.pkeys, [](auto pkey) { return pkey > full_member; });
  return static_cast<std::uint16_t>(full != home.pkeys.end() ? full - home.pkeys.begin() : 0);
}

/// Fills in what it takes to reach `attr.qp_state`. Returns the mask, or zero if it is too early.
int attributes_for(const connection_id& id, ibv_qp_attr& attr) {
  const bool agreed = id.state >= replied;
  attr.port_num = 1;
  attr.pkey_index = pkey_index_of_addresses(*id.home);
  attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (id.ours.responder_resources > 0) {
    attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  if (attr.qp_state == IBV_QPS_INIT) {
    return IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
  }
  if (attr.qp_state == IBV_QPS_RTR && agreed && id.remote_card != nullptr) {
    attr.ah_attr = path_of(id);
    attr.path_mtu = id.path_mtu;
    attr.dest_qp_num = id.theirs.qp_num;
    attr.rq_psn = id.theirs.first_psn;
    attr.max_dest_rd_atomic = id.ours.responder_resources;
    attr.min_rnr_timer = 0;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_ACCESS_FLAGS;
  }
  if (attr.qp_state == IBV_QPS_RTS && agreed) {
    attr.sq_psn = id.ours.first_psn;
    attr.timeout = id.ack_timeout;
    attr.retry_cnt = (id.passive ? id.theirs : id.ours).retry_count;
    attr.rnr_retry = id.theirs.rnr_retry_count;
    attr.max_rd_atomic = std::min(id.ours.initiator_depth, id.theirs.responder_resources);
    return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return 0;
}

void move_to(world& w, const connection_id& id, queue_pair& qp, ibv_qp_state state) {
  ibv_qp_attr attr{};
  attr.qp_state = state;
  const int mask = attributes_for(id, attr) | IBV_QP_STATE;
  apply_attributes(w, qp, attr, mask);
}

/// librdmacm would follow the dangling pointer.
bool check_queue_pair(world& w, const connection_id& id) {
  if (id.qp == nullptr || managed_queue_pair(w, id) != nullptr) return true;
  w.violate(rule::use_after_destroy, id, "its queue pair was destroyed, not by rdma_destroy_qp");
  return false;
}

int take_private_data(world& w, const connection_id& id, const void* data, std::size_t length,
                      std::size_t room, std::vector<std::uint8_t>& taken) {
  if (!id.home->iwarp() && length > room) {
    w.violate(rule::bad_attributes, id,
              std::to_string(length) + " bytes of private data, but this message holds " +
                  std::to_string(room));
    return EINVAL;
  }
  const auto* bytes = static_cast<const std::uint8_t*>(data);
  taken.assign(bytes, bytes + (data == nullptr ? 0 : length));
  if (!id.home->iwarp()) taken.resize(room);
  return 0;
}

/// Checks the parameters of a connect or accept, and makes them this end's terms.
int set_terms(world& w, connection_id& id, const rdma_conn_param* given) {
  constexpr std::uint8_t most = RDMA_MAX_RESP_RES;
  const rdma_conn_param param =
      given != nullptr ? *given : rdma_conn_param{nullptr, 0, most, most, 0, 7, 7, 0, 0};
  if (!check_queue_pair(w, id)) return EINVAL;
  const std::uint8_t limit = id.home->profile.max_reads;
  connection_terms terms = id.ours;
  if (!id.passive) terms.responder_resources = terms.initiator_depth = limit;
  if (param.responder_resources != most) terms.responder_resources = param.responder_resources;
  if (param.initiator_depth != most) terms.initiator_depth = param.initiator_depth;
  if (std::max(terms.responder_resources, terms.initiator_depth) > limit) {
    w.violate(rule::read_depth, id, "a read depth above the card's " + std::to_string(limit));
    return EINVAL;
  }
  if (id.passive && terms.initiator_depth > id.theirs.responder_resources) {
    w.violate(rule::read_depth, id, "an initiator depth above the peer's responder resources");
    return EINVAL;
  }
  if (const int error = take_private_data(w, id, param.private_data, param.private_data_len,
                                          id.passive ? reply_data_bytes : request_data_bytes,
                                          terms.private_data)) {
    return error;
  }
  terms.retry_count = std::min<std::uint8_t>(param.retry_count, 7);
  terms.rnr_retry_count = std::min<std::uint8_t>(param.rnr_retry_count, 7);
  terms.qp_num = id.qp != nullptr ? id.qp->qp_num : param.qp_num;
  terms.shared_receives = id.qp != nullptr ? id.qp->srq != nullptr : param.srq != 0;

  auto* qp = w.find<queue_pair>(terms.qp_num);
  if (qp == nullptr && id.home->iwarp()) return EINVAL;
  if (qp != nullptr) {
    qp->connection = id.number;
    qp->accepted = id.passive;
  }
  id.ours = std::move(terms);
  return 0;
}

int connect(world& w, connection_id& id, const rdma_conn_param* param) {
  if (id.state != route_resolved) return EINVAL;
  if (const int error = set_terms(w, id, param)) return error;
  id.ours.first_psn = static_cast<std::uint32_t>(w.below(1 << 24));
  // Soft-iWARP connects its socket inside the call; cards report a refusal by an event.
  if (id.home->iwarp() && id.home->online() && id.remote_card->online() &&
      listener_at(w, *id.remote_card, id.remote) == nullptr && w.one_in(2)) {
    return ECONNREFUSED;
  }
  send_request_message(w, id);
  return 0;
}

int accept(world& w, connection_id& id, const rdma_conn_param* param) {
  if (id.state != requested) return EINVAL;
  if (const int error = set_terms(w, id, param)) return error;
  if (!connect_queue_pair(w, id)) return EINVAL;
  send_reply(w, id);
  return 0;
}

int disconnect(world& w, connection_id& id) {
  if (id.home == nullptr || !check_queue_pair(w, id)) return EINVAL;
  if (!id.home->iwarp()) {
    if (queue_pair* qp = managed_queue_pair(w, id)) move_to(w, id, *qp, IBV_QPS_ERR);
  } else if (auto* qp = w.find<queue_pair>(id.ours.qp_num)) {
    establish(w, id);
    drain_socket(w, *qp);
    if (qp->true_state() == IBV_QPS_RTS) move_to(w, id, *qp, IBV_QPS_SQD);
  }
  if (id.state < connecting) return EINVAL;
  send_disconnect(w, id);
  return 0;
}

int create_own_queue_pair(world& w, connection_id& id, ibv_pd* pd, ibv_qp_init_attr& wanted) {
  if (id.qp != nullptr || id.verbs == nullptr) return EINVAL;
  if (pd == nullptr || wanted.send_cq == nullptr || wanted.recv_cq == nullptr) return EOPNOTSUPP;
  if (!check_alive(w, domain_of(pd), "rdma_create_qp")) return EINVAL;
  if (pd->context != id.verbs) {
    w.violate(rule::bad_attributes, id, "the protection domain is not from the id's own context");
    return EINVAL;
  }
  queue_pair* qp = nullptr;
  if (const int error = create_queue_pair(w, domain_of(pd), wanted, qp)) return error;
  move_to(w, id, *qp, IBV_QPS_INIT);
  id.qp = qp;
  id.pd = pd;
  id.own_qp = qp->number;
  return 0;
}

template <class Body>
int on_id(call made, rdma_cm_id* id, Body body) {
  return minus_one_on(command<connection_id>(made, id, body));
}

}  // namespace

queue_pair* managed_queue_pair(world& w, const connection_id& id) {
  if (id.qp == nullptr) return nullptr;
  // A program may also have stored a queue pair of its own in the id.
  return w.find<queue_pair>(id.own_qp != 0 ? id.own_qp : id.qp->qp_num);
}

bool connect_queue_pair(world& w, connection_id& id) {
  if (id.qp == nullptr && !id.home->iwarp()) return true;  // the program moves its own
  auto* qp = w.find<queue_pair>(id.ours.qp_num);
  if (qp == nullptr || qp->true_state() > IBV_QPS_RTR) return false;
  id.state = std::max(id.state, replied);
  move_to(w, id, *qp, IBV_QPS_RTR);
  move_to(w, id, *qp, IBV_QPS_RTS);
  return true;
}

void process_fetched(world& w, queued_cm_event& event) {
  connection_id& id = *event.id;
  if (event.type == RDMA_CM_EVENT_REJECTED) {
    if (queue_pair* qp = managed_queue_pair(w, id)) move_to(w, id, *qp, IBV_QPS_ERR);
  }
  if (event.type != RDMA_CM_EVENT_CONNECT_RESPONSE || id.qp == nullptr) return;
  if (id.state == replied && connect_queue_pair(w, id)) {
    send_ready(w, id);
    event.type = RDMA_CM_EVENT_ESTABLISHED;
    return;
  }
  hang_up(w, id);
  if (queue_pair* qp = managed_queue_pair(w, id)) move_to(w, id, *qp, IBV_QPS_ERR);
  event.type = RDMA_CM_EVENT_CONNECT_ERROR;
  event.status = -EINVAL;
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return on_id("rdma_create_qp", id, [&](world& w, connection_id& owner) {
    return create_own_queue_pair(w, owner, pd, *qp_init_attr);
  });
}

void rdma_destroy_qp(rdma_cm_id* id) {
  const world_lock lock;
  world* w = lock.get();
  if (w == nullptr || !check_alive(*w, id_of(id), "rdma_destroy_qp")) return;
  check_queue_pair(*w, id_of(id));
  queue_pair* qp = managed_queue_pair(*w, id_of(id));
  if (qp != nullptr && may_destroy(*w, *qp, "rdma_destroy_qp")) {
    dismantle(*w, *qp);
    w->retire(*qp);
  }
  id->qp = nullptr;
  id_of(id).own_qp = 0;
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return on_id("rdma_init_qp_attr", id, [&](world&, connection_id& owner) {
    if (owner.home == nullptr) return EINVAL;
    if (owner.home->iwarp() && qp_attr->qp_state != IBV_QPS_INIT) {
      *qp_attr_mask = qp_attr->qp_state == IBV_QPS_RTR ? IBV_QP_STATE : 0;
      return 0;
    }
    *qp_attr_mask = attributes_for(owner, *qp_attr);
    return *qp_attr_mask == 0 ? EINVAL : 0;
  });
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return on_id("rdma_connect", id,
               [&](world& w, connection_id& active) { return connect(w, active, conn_param); });
}

int rdma_establish(rdma_cm_id* id) {
  return on_id("rdma_establish", id, [](world& w, connection_id& active) {
    if (active.qp != nullptr || active.state != replied) return EINVAL;
    send_ready(w, active);
    return 0;
  });
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return on_id("rdma_accept", id,
               [&](world& w, connection_id& passive) { return accept(w, passive, conn_param); });
}

int rdma_reject(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
  return on_id("rdma_reject", id, [&](world& w, connection_id& passive) {
    if (passive.state != requested && passive.state != replied) return EINVAL;
    std::vector<std::uint8_t> data;
    const int error =
        take_private_data(w, passive, private_data, private_data_len, reject_data_bytes, data);
    if (error == 0) send_rejection(w, passive, std::move(data));
    return error;
  });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return on_id("rdma_notify", id, [&](world& w, connection_id& passive) {
    if (event != IBV_EVENT_COMM_EST) return EINVAL;
    if (passive.state != accepted) return passive.state == connected ? EISCONN : EINVAL;
    establish(w, passive);
    return 0;
  });
}

int rdma_disconnect(rdma_cm_id* id) { return on_id("rdma_disconnect", id, disconnect); }
