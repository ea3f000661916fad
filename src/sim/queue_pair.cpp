// The life of a queue pair: creation, failure, flush and destruction.
#include "sim/queue_pair.hpp"

#include <utility>

#include "sim/cm.hpp"
#include "sim/completion.hpp"
#include "sim/device.hpp"
#include "sim/device_writes.hpp"
#include "sim/entry.hpp"

namespace rdmio::sim {
namespace {

int check_capacity(const profile& limits, const ibv_qp_cap& cap) {
  // The receive sizes are checked even with a shared queue, as mlx5 does.
  if (cap.max_send_wr > limits.max_queue_depth || cap.max_recv_wr > limits.max_queue_depth ||
      cap.max_send_sge > limits.max_sge || cap.max_recv_sge > limits.max_sge ||
      (cap.max_inline_data > limits.max_inline && !limits.ignores_inline)) {
    return EINVAL;
  }
  return cap.max_send_wr > limits.attainable_send_depth ? ENOMEM : 0;
}

std::size_t queue_bytes(const ibv_qp_cap& cap) {
  const std::size_t send_entry = 64 + cap.max_inline_data;
  return cap.max_send_wr * send_entry + sizeof(ibv_sge) * cap.max_recv_wr * cap.max_recv_sge;
}

bool check_parts(world& w, const protection_domain& domain, const ibv_qp_init_attr& wanted) {
  const auto usable = [&](const object& part, const ibv_context* context) {
    if (!check_alive(w, part, "ibv_create_qp")) return false;
    if (context == domain.context) return true;
    w.violate(rule::bad_attributes, part, "not from the context of the protection domain");
    return false;
  };
  return wanted.send_cq != nullptr && wanted.recv_cq != nullptr &&
         usable(queue_of(wanted.send_cq), wanted.send_cq->context) &&
         usable(queue_of(wanted.recv_cq), wanted.recv_cq->context) &&
         (wanted.srq == nullptr ||
          usable(*static_cast<shared_queue*>(wanted.srq), wanted.srq->context));
}

void count_as_user(queue_pair& qp, int change) {
  domain_of(qp.pd).users += change;
  queue_of(qp.send_cq).users += change;
  queue_of(qp.recv_cq).users += change;
  if (qp.shared() != nullptr) qp.shared()->users += change;
}

void flush_sends(world& w, queue_pair& qp) {
  for (send_request& request : qp.sends.requests) {
    complete_send(w, qp, request, IBV_WC_WR_FLUSH_ERR);
  }
  qp.sends.requests.clear();
}

/// If it came from a shared queue, its slot there is lost for good.
void drop_half_filled(world& w, queue_pair& qp) {
  auto half_filled = std::exchange(qp.filling, {});
  if (!half_filled) return;
  half_filled->buffer.release(w);
  if (qp.srq != nullptr) ++w.work.lost_receives;
}

void flush_receives(world& w, queue_pair& qp) {
  if (qp.srq != nullptr && !qp.home->profile.flushes_half_filled_receive) drop_half_filled(w, qp);
  if (auto half_filled = std::exchange(qp.filling, {})) {
    fail_receive(w, qp, *half_filled, IBV_WC_WR_FLUSH_ERR);
  }
  for (receive_request& request : qp.receives.waiting) {
    fail_receive(w, qp, request, IBV_WC_WR_FLUSH_ERR);
  }
  qp.receives.waiting.clear();
  if (qp.srq != nullptr && qp.home->profile.reports_last_receive &&
      !std::exchange(qp.last_receive_reported, true)) {
    raise_event(w, qp.context, qp, IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

}  // namespace

int create_queue_pair(world& w, protection_domain& domain, ibv_qp_init_attr& wanted,
                      queue_pair*& created) {
  if (wanted.qp_type != IBV_QPT_RC) return EOPNOTSUPP;
  if (!check_parts(w, domain, wanted)) return EINVAL;
  if (const int error = check_capacity(domain.home->profile, wanted.cap)) return error;
  if (wanted.srq != nullptr) wanted.cap.max_recv_wr = wanted.cap.max_recv_sge = 0;

  auto& qp = w.create<queue_pair>(domain.home);
  if (const int error = w.lock_memory(qp, queue_bytes(wanted.cap))) {
    w.retire(qp);
    return error;
  }
  qp.context = domain.context;
  qp.qp_context = wanted.qp_context;
  qp.pd = &domain;
  qp.send_cq = wanted.send_cq;
  qp.recv_cq = wanted.recv_cq;
  qp.srq = wanted.srq;
  qp.qp_num = qp.number;
  qp.qp_type = IBV_QPT_RC;
  qp.signal_all = wanted.sq_sig_all != 0;
  qp.attributes.cap = wanted.cap;
  qp.receives.depth = wanted.cap.max_recv_wr;
  qp.receives.max_sge = wanted.cap.max_recv_sge;
  count_as_user(qp, 1);
  created = &qp;
  return 0;
}

void discard_work(world& w, queue_pair& qp) {
  leave_late_writes(w, qp);
  ++qp.epoch;
  for (send_request& request : qp.sends.requests) request.buffer.release(w);
  for (receive_request& request : qp.receives.waiting) request.buffer.release(w);
  drop_half_filled(w, qp);
  qp.sends = {};
  qp.receives.waiting.clear();
  qp.send_slots_used = qp.receives.slots_used = qp.reads_served = 0;
}

void wipe(world& w, queue_pair& qp) {
  land_device_writes(w, *qp.home);
  discard_work(w, qp);
  abort_stream(w, qp);
  if (qp.home->profile.purges_on_destroy) {
    purge_completions(w, queue_of(qp.send_cq), qp.number);
    purge_completions(w, queue_of(qp.recv_cq), qp.number);
  }
}

void dismantle(world& w, queue_pair& qp) {
  wipe(w, qp);
  forget_events(w, qp.context, qp);
  count_as_user(qp, -1);
}

void fail_queue_pair(world& w, queue_pair& qp) {
  leave_late_writes(w, qp);
  if (std::exchange(qp.attributes.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  ++qp.epoch;
  schedule_flush(w, qp);
  abort_stream(w, qp);
}

void schedule_flush(world& w, queue_pair& qp) {
  w.after(w.card_delay(), qp, [&w, &qp] { flush_sends(w, qp); });
  w.after(w.card_delay(), qp, [&w, &qp] { flush_receives(w, qp); });
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  queue_pair* created = nullptr;
  const int error =
      command<protection_domain>("ibv_create_qp", pd, [&](world& w, protection_domain& domain) {
        return create_queue_pair(w, domain, *qp_init_attr, created);
      });
  return null_on(error, created);
}

int ibv_destroy_qp(ibv_qp* qp) { return destroy<queue_pair>("ibv_destroy_qp", qp, dismantle); }

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  return command<queue_pair>("ibv_query_qp", qp, [&](world&, queue_pair& queried) {
    *attr = queried.attributes;
    attr->cur_qp_state = attr->qp_state;
    if ((attr_mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
    *init_attr = {qp->qp_context,
                  qp->send_cq,
                  qp->recv_cq,
                  qp->srq,
                  attr->cap,
                  qp->qp_type,
                  queried.signal_all ? 1 : 0};
    return 0;
  });
}

int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, std::uint32_t /*flags*/) {
  return 0;
}
