// ibv_modify_qp: which transitions exist, and which attributes each takes.
#include "sim/device.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

struct transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int port_settings = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int live_settings = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr auto transitions = std::to_array<transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT, port_settings, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, port_settings},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     live_settings},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, live_settings},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, 0},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, live_settings},
});

std::string mask_fault(ibv_qp_state from, ibv_qp_state to, int mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return mask == 0 ? "" : "it takes no attributes";
  for (const transition& each : transitions) {
    if (each.from != from || each.to != to) continue;
    if (const int missing = each.required & ~mask) {
      return "the mask lacks the bits " + std::to_string(missing);
    }
    const int extra = mask & ~(each.required | each.optional);
    return extra == 0 ? "" : "the mask must not have the bits " + std::to_string(extra);
  }
  return "there is no such transition";
}

std::string value_fault(const card& home, const ibv_qp_attr& wanted, int mask) {
  const auto has = [mask](int bit) { return (mask & bit) != 0; };
  const ibv_ah_attr& path = wanted.ah_attr;
  if ((has(IBV_QP_PORT) && wanted.port_num != 1) || (has(IBV_QP_AV) && path.port_num != 1)) {
    return "the only port is 1";
  }
  if (has(IBV_QP_PKEY_INDEX) && wanted.pkey_index >= home.pkeys.size()) {
    return "the partition index is beyond the table";
  }
  if (has(IBV_QP_AV) && home.profile.link == link_type::roce && path.is_global == 0) {
    return "RoCE needs a global route";
  }
  if (has(IBV_QP_AV) && path.is_global != 0 && !gid_at(home, path.grh.sgid_index)) {
    return "the source GID index names no entry";
  }
  if (has(IBV_QP_PATH_MTU) && (wanted.path_mtu < IBV_MTU_256 || wanted.path_mtu > IBV_MTU_4096)) {
    return "the path MTU is not an ibv_mtu";
  }
  if ((has(IBV_QP_MAX_QP_RD_ATOMIC) && wanted.max_rd_atomic > home.profile.max_reads) ||
      (has(IBV_QP_MAX_DEST_RD_ATOMIC) && wanted.max_dest_rd_atomic > home.profile.max_reads)) {
    return "the read depth is above the card's " + std::to_string(home.profile.max_reads);
  }
  if ((has(IBV_QP_RETRY_CNT) && wanted.retry_cnt > 7) ||
      (has(IBV_QP_RNR_RETRY) && wanted.rnr_retry > 7) ||
      (has(IBV_QP_TIMEOUT) && wanted.timeout > 31) ||
      (has(IBV_QP_MIN_RNR_TIMER) && wanted.min_rnr_timer > 31)) {
    return "a retry count is above 7 or a timer above 31";
  }
  return "";
}

const char* name_of(ibv_qp_state state) {
  constexpr std::array names = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return static_cast<std::size_t>(state) < names.size() ? names[state] : "an unknown state";
}

void reset(world& w, queue_pair& qp) {
  wipe(w, qp);
  const ibv_qp_cap cap = qp.attributes.cap;
  qp.attributes = {};
  qp.attributes.cap = cap;
  qp.destination = nullptr;
  qp.connection = 0;
  qp.accepted = qp.heard_from_peer = qp.last_receive_reported = false;
}

}  // namespace

const char* path_fault(const queue_pair& from, const queue_pair& to) {
  if (to.attributes.dest_qp_num != from.number || to.destination != from.home) {
    return "its peer is connected to something else";
  }
  if (to.attributes.rq_psn != from.attributes.sq_psn) {
    return "its starting sequence number is not the one that its peer expects";
  }
  const unsigned ours = from.home->pkeys[from.attributes.pkey_index];
  const unsigned theirs = to.home->pkeys[to.attributes.pkey_index];
  if ((ours | full_member) != (theirs | full_member) || (ours | full_member) == full_member) {
    return "the two ends share no partition";
  }
  if (((ours | theirs) & full_member) == 0)
    return "both ends are limited members of their partition";
  const auto version = [](const queue_pair& qp) {
    return gid_at(*qp.home, qp.attributes.ah_attr.grh.sgid_index)->gid_type;
  };
  const bool roce =
      from.home->profile.link == link_type::roce && to.home->profile.link == link_type::roce;
  return roce && version(from) != version(to) ? "the two ends use different RoCE versions"
                                              : nullptr;
}

void apply_attributes(world& w, queue_pair& qp, const ibv_qp_attr& wanted, int mask) {
  const auto take = [&](int bit, auto field) {
    if ((mask & bit) != 0) qp.attributes.*field = wanted.*field;
  };
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  qp.attributes.rq_psn &= 0xffffff;
  qp.attributes.sq_psn &= 0xffffff;
  if ((mask & IBV_QP_AV) != 0) qp.destination = card_at(w, *qp.home, wanted.ah_attr);
  if ((mask & IBV_QP_STATE) == 0) return;

  qp.state = wanted.qp_state;
  if (wanted.qp_state == IBV_QPS_ERR) return fail_queue_pair(w, qp);
  if (wanted.qp_state == IBV_QPS_RESET) return reset(w, qp);
  qp.attributes.qp_state = wanted.qp_state;
  resume_sending(w, qp);
}

int modify_queue_pair(world& w, queue_pair& qp, const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_state from = qp.true_state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : from;
  // Not the caller's mistake: a queue pair can fail at any time, and teardown code cannot know
  // how far set-up got.
  const bool failed = from == IBV_QPS_ERR || (from == IBV_QPS_SQD && qp.home->iwarp());
  if (failed && (mask != IBV_QP_STATE || (to != IBV_QPS_ERR && to != IBV_QPS_RESET))) return EINVAL;
  if (from == IBV_QPS_RESET && to == IBV_QPS_ERR) return EINVAL;

  std::string fault;
  if (!qp.home->iwarp()) {
    fault = mask_fault(from, to, mask);
    if (fault.empty()) fault = value_fault(*qp.home, wanted, mask);
  } else if (to == IBV_QPS_RTS && from != IBV_QPS_RTS) {
    fault = "on iWARP only the connection manager can connect a queue pair";
  } else {
    mask &= IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
  }
  if (!fault.empty()) {
    w.violate(rule::bad_attributes, qp,
              std::string("from ") + name_of(from) + " to " + name_of(to) + ": " + fault);
    return EINVAL;
  }
  apply_attributes(w, qp, wanted, mask);
  return 0;
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return command<queue_pair>("ibv_modify_qp", qp, [&](world& w, queue_pair& modified) {
    return modify_queue_pair(w, modified, *attr, attr_mask);
  });
}
