#include "sim/device.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

using namespace rdmio::sim;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  ibv_srq* created = nullptr;
  const int error = command<protection_domain>("ibv_create_srq", pd, [&](world& w, object& domain) {
    const profile& limits = domain.home->profile;
    const ibv_srq_attr& wanted = srq_init_attr->attr;
    if (!limits.shared_receive_queues) return EOPNOTSUPP;
    if (wanted.max_wr == 0 || wanted.max_wr > limits.max_queue_depth ||
        wanted.max_sge > limits.max_sge) {
      return EINVAL;
    }
    auto& queue = w.create<shared_queue>(domain.home);
    const std::size_t bytes = sizeof(ibv_sge) * wanted.max_wr * (wanted.max_sge + 1);
    if (const int refusal = w.lock_memory(queue, bytes)) {
      w.retire(queue);
      return refusal;
    }
    queue.context = pd->context;
    queue.srq_context = srq_init_attr->srq_context;
    queue.pd = pd;
    queue.receives.depth = wanted.max_wr;
    queue.receives.max_sge = wanted.max_sge;
    ++domain.users;
    created = &queue;
    return 0;
  });
  return null_on(error, created);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  return command<shared_queue>("ibv_modify_srq", srq, [&](world&, shared_queue& queue) {
    // No profile has IBV_DEVICE_SRQ_RESIZE.
    if (srq_attr_mask != IBV_SRQ_LIMIT || srq_attr->srq_limit > queue.receives.depth) return EINVAL;
    queue.limit = srq_attr->srq_limit;
    return 0;
  });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  return command<shared_queue>("ibv_query_srq", srq, [&](world&, shared_queue& queue) {
    *srq_attr = {queue.receives.depth, queue.receives.max_sge, queue.limit};
    return 0;
  });
}

int ibv_destroy_srq(ibv_srq* srq) {
  return destroy<shared_queue>("ibv_destroy_srq", srq, [](world& w, shared_queue& queue) {
    queue.receives.waiting.clear();
    forget_events(w, queue.context, queue);
    --domain_of(queue.pd).users;
  });
}
