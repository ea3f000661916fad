#include <rdmio/verbs/queue_pair.hpp>

#include <rdmio/verbs/cm_id.hpp>
#include <rdmio/verbs/completion_queue.hpp>
#include <rdmio/verbs/names.hpp>
#include <rdmio/verbs/protection_domain.hpp>
#include <rdmio/verbs/shared_receive_queue.hpp>

#include <algorithm>
#include <array>
#include <bit>

#include "base/failure.hpp"
#include "verbs/cm_state.hpp"
#include "verbs/failures.hpp"
#include "verbs/ownership.hpp"

namespace rdmio::verbs {

using namespace detail;

namespace {

constexpr std::string_view creating = "cannot create a queue pair";
constexpr std::uint32_t psn_mask = 0xFFFFFF;

result<ibv_qp_init_attr> attributes_for(const protection_domain& domain,
                                        const queue_pair_options& options) {
  const auto* sends = options.send_completions;
  const auto* receives = options.receive_completions ? options.receive_completions : sends;
  const auto* shared = options.shared_receives;
  if (!domain) return empty_parent(creating, "protection domain");
  if (sends == nullptr || !*sends || !*receives) return empty_parent(creating, "completion queue");
  if (shared != nullptr && !*shared) return empty_parent(creating, "shared receive queue");

  const ibv_context* context = domain.native()->context;
  if (sends->native()->context != context || receives->native()->context != context ||
      (shared != nullptr && shared->native()->context != context)) {
    return explained(errc::invalid_argument, creating,
                     "its queues and its protection domain belong to different devices");
  }

  ibv_qp_init_attr attributes{};
  attributes.send_cq = sends->native();
  attributes.recv_cq = receives->native();
  attributes.srq = shared ? shared->native() : nullptr;
  // mlx5 checks the receive sizes even when a shared queue makes them meaningless.
  attributes.cap = {.max_send_wr = options.send_depth,
                    .max_recv_wr = shared ? 0 : options.receive_depth,
                    .max_send_sge = options.send_parts,
                    .max_recv_sge = shared ? 0 : options.receive_parts,
                    .max_inline_data = options.inline_size};
  attributes.qp_type = IBV_QPT_RC;
  attributes.sq_sig_all = options.signal_all ? 1 : 0;
  return attributes;
}

// Powers of two down to 128, then steps of 16, where the limits of most cards lie.
std::uint32_t next_smaller_inline_size(std::uint32_t size) {
  return size > 128 ? std::bit_floor(size - 1) : (size - 1) / 16 * 16;
}

struct created_pair {
  ibv_qp* handle;
  ibv_qp_cap capacity;
};

// No attribute tells a device's inline limit, so it is found by trying.
template <class Create>
result<created_pair> create_stepping_down(const protection_domain& domain,
                                          const queue_pair_options& options, Create create) {
  auto wanted = attributes_for(domain, options);
  if (!wanted) return failure(wanted.error());

  ibv_qp_cap& asked = wanted->cap;
  int number = 0;
  for (;;) {
    ibv_qp_init_attr attributes = *wanted;
    errno = 0;
    if (ibv_qp* handle = create(attributes)) return created_pair{handle, attributes.cap};
    number = errno;
    const bool may_be_inline_size = number == EINVAL || number == ENOMEM || number == 0;
    if (!may_be_inline_size || asked.max_inline_data == 0) break;
    asked.max_inline_data = next_smaller_inline_size(asked.max_inline_data);
  }

  ibv_device_attr most{};
  if (ibv_query_device(domain.native()->context, &most) != 0) most = {};
  return queue_failure(number, creating,
                       {{"a send depth", asked.max_send_wr, most.max_qp_wr},
                        {"a receive depth", asked.max_recv_wr, most.max_qp_wr},
                        {"a send part count", asked.max_send_sge, most.max_sge},
                        {"a receive part count", asked.max_recv_sge, most.max_sge}});
}

std::array<std::shared_ptr<void>, 4> parents_of(const protection_domain& domain,
                                                const queue_pair_options& options) {
  return {share(domain), share_if_given(options.send_completions),
          share_if_given(options.receive_completions), share_if_given(options.shared_receives)};
}

result<> connect_by_hand(const queue_pair& pair, const ibv_qp_attr& attributes, int mask) {
  if (pair.native()->context->device->transport_type == IBV_TRANSPORT_IWARP) {
    return failure(errc::unsupported,
                   "cannot connect a queue pair by hand: iWARP connects only through rdma_cm");
  }
  return pair.modify(attributes, IBV_QP_STATE | mask);
}

ibv_qp_attr entering(ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return attributes;
}

}  // namespace

result<queue_pair> queue_pair::create(const protection_domain& domain,
                                      const queue_pair_options& options) {
  const auto created = create_stepping_down(domain, options, [&](ibv_qp_init_attr& attributes) {
    return ibv_create_qp(domain.native(), &attributes);
  });
  if (!created) return failure(created.error());
  queue_pair pair(created->handle,
                  adopt(created->handle, ibv_destroy_qp, parents_of(domain, options)));
  pair.capacity_ = created->capacity;
  return pair;
}

result<queue_pair> queue_pair::create(const cm_id& id, const protection_domain& domain,
                                      const queue_pair_options& options) {
  if (!id) return empty_parent(creating, "id");
  const auto created = [&]() -> result<created_pair> {
    const exclusive_id lock(*share(id));
    if (id.native()->qp != nullptr) {
      return explained(errc::invalid_argument, creating, "the id has one already");
    }
    if (domain && domain.native()->context != id.device_context()) {
      return explained(errc::invalid_argument, creating,
                       "the protection domain is not on the id's device (use `device::borrow`)");
    }
    return create_stepping_down(domain, options, [&](ibv_qp_init_attr& attributes) {
      const int status = rdma_create_qp(id.native(), domain.native(), &attributes);
      return status == 0 ? id.native()->qp : nullptr;
    });
  }();
  if (!created) return failure(created.error());

  auto destroy = [state = share(id)](ibv_qp* /*pair*/) {
    const exclusive_id lock(*state);
    rdma_destroy_qp(state->native);
  };
  queue_pair pair(created->handle,
                  adopt(created->handle, std::move(destroy), parents_of(domain, options)));
  pair.capacity_ = created->capacity;
  return pair;
}

result<> queue_pair::to_init(std::uint8_t port, unsigned access, std::uint16_t pkey_index) const {
  ibv_qp_attr attributes = entering(IBV_QPS_INIT);
  attributes.port_num = port;
  attributes.qp_access_flags = access;
  attributes.pkey_index = pkey_index;
  return connect_by_hand(*this, attributes, IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX);
}

result<> queue_pair::to_rtr(const rtr_options& options) const {
  ibv_qp_attr attributes = entering(IBV_QPS_RTR);
  attributes.path_mtu = options.mtu;
  attributes.dest_qp_num = options.peer_qp_number;
  attributes.rq_psn = options.peer_psn & psn_mask;
  attributes.max_dest_rd_atomic = options.responder_resources;
  attributes.min_rnr_timer = options.min_rnr_timer;
  attributes.ah_attr.dlid = options.peer_lid;
  attributes.ah_attr.sl = options.service_level;
  attributes.ah_attr.port_num = options.port;
  if (const auto& route = options.route) {
    attributes.ah_attr.is_global = 1;
    attributes.ah_attr.grh = {.dgid = route->peer_gid,
                              .flow_label = route->flow_label,
                              .sgid_index = route->local_gid_index,
                              .hop_limit = route->hop_limit,
                              .traffic_class = route->traffic_class};
  }
  return connect_by_hand(*this, attributes,
                         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

result<> queue_pair::to_rts(const rts_options& options) const {
  ibv_qp_attr attributes = entering(IBV_QPS_RTS);
  attributes.sq_psn = options.psn & psn_mask;
  attributes.timeout = options.ack_timeout;
  attributes.retry_cnt = options.retry_count;
  attributes.rnr_retry = options.rnr_retry_count;
  attributes.max_rd_atomic = options.initiator_depth;
  return connect_by_hand(*this, attributes,
                         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
}

result<> queue_pair::to_error() const { return modify(entering(IBV_QPS_ERR), IBV_QP_STATE); }

result<> queue_pair::to_reset() const { return modify(entering(IBV_QPS_RESET), IBV_QP_STATE); }

result<> queue_pair::modify(ibv_qp_attr attributes, int mask) const noexcept try {
  const int status = ibv_modify_qp(native(), &attributes, mask);
  if (status == 0) return {};

  std::string doing = "cannot change a queue pair";
  if ((mask & IBV_QP_STATE) != 0) doing.append(" to state ").append(name_of(attributes.qp_state));
  if (errno_in(status) != EINVAL) return device_failure(errno_in(status), doing);
  std::string cause = "a value is out of range, or its present state does not allow that";
  if ((mask & IBV_QP_AV) != 0 && attributes.ah_attr.is_global == 0) {
    cause += " (RoCE needs a global route)";
  }
  return explained(errc::invalid_argument, doing, cause, EINVAL);
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

result<ibv_qp_state> queue_pair::state() const {
  const auto attributes = query(IBV_QP_STATE);
  if (!attributes) return failure(attributes.error());
  return attributes->qp_state;
}

result<ibv_qp_attr> queue_pair::query(int mask) const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  if (const int status = ibv_query_qp(native(), &attributes, mask, &unused)) {
    return device_failure(errno_in(status), "cannot query a queue pair");
  }
  return attributes;
}

}  // namespace rdmio::verbs
