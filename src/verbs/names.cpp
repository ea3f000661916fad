#include <rdmio/verbs/names.hpp>

namespace rdmio::verbs {
namespace {

constexpr std::string_view unknown = "unknown";

}  // namespace

std::string_view name_of(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_LEN_ERR: return "local length error";
    case IBV_WC_LOC_QP_OP_ERR: return "local queue pair operation error";
    case IBV_WC_LOC_EEC_OP_ERR: return "local end-to-end context operation error";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "work request flushed";
    case IBV_WC_MW_BIND_ERR: return "memory window bind error";
    case IBV_WC_BAD_RESP_ERR: return "bad response";
    case IBV_WC_LOC_ACCESS_ERR: return "local access error";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_REM_OP_ERR: return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retries exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "receiver-not-ready retries exceeded";
    case IBV_WC_LOC_RDD_VIOL_ERR: return "local reliable datagram domain violation";
    case IBV_WC_REM_INV_RD_REQ_ERR: return "remote invalid reliable datagram request";
    case IBV_WC_REM_ABORT_ERR: return "remote abort";
    case IBV_WC_INV_EECN_ERR: return "invalid end-to-end context number";
    case IBV_WC_INV_EEC_STATE_ERR: return "invalid end-to-end context state";
    case IBV_WC_FATAL_ERR: return "fatal error";
    case IBV_WC_RESP_TIMEOUT_ERR: return "response timeout";
    case IBV_WC_GENERAL_ERR: return "general error";
    case IBV_WC_TM_ERR: return "tag matching error";
    case IBV_WC_TM_RNDV_INCOMPLETE: return "tag matching rendezvous incomplete";
    default: return unknown;
  }
}

std::string_view name_of(ibv_wc_opcode opcode) noexcept {
  switch (opcode) {
    case IBV_WC_SEND: return "send";
    case IBV_WC_RDMA_WRITE: return "write";
    case IBV_WC_RDMA_READ: return "read";
    case IBV_WC_COMP_SWAP: return "compare and swap";
    case IBV_WC_FETCH_ADD: return "fetch and add";
    case IBV_WC_BIND_MW: return "bind window";
    case IBV_WC_LOCAL_INV: return "local invalidate";
    case IBV_WC_TSO: return "segmentation offload";
    case IBV_WC_ATOMIC_WRITE: return "atomic write";
    case IBV_WC_RECV: return "receive";
    case IBV_WC_RECV_RDMA_WITH_IMM: return "receive of write with immediate";
    case IBV_WC_TM_ADD: return "tag add";
    case IBV_WC_TM_DEL: return "tag delete";
    case IBV_WC_TM_SYNC: return "tag synchronise";
    case IBV_WC_TM_RECV: return "tagged receive";
    case IBV_WC_TM_NO_TAG: return "untagged receive";
    case IBV_WC_DRIVER1: return "driver operation 1";
    case IBV_WC_DRIVER2: return "driver operation 2";
    case IBV_WC_DRIVER3: return "driver operation 3";
    default: return unknown;
  }
}

std::string_view name_of(ibv_wr_opcode opcode) noexcept {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE: return "write";
    case IBV_WR_RDMA_WRITE_WITH_IMM: return "write with immediate";
    case IBV_WR_SEND: return "send";
    case IBV_WR_SEND_WITH_IMM: return "send with immediate";
    case IBV_WR_RDMA_READ: return "read";
    case IBV_WR_ATOMIC_CMP_AND_SWP: return "compare and swap";
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return "fetch and add";
    case IBV_WR_LOCAL_INV: return "local invalidate";
    case IBV_WR_BIND_MW: return "bind window";
    case IBV_WR_SEND_WITH_INV: return "send with invalidate";
    case IBV_WR_TSO: return "segmentation offload";
    case IBV_WR_DRIVER1: return "driver operation 1";
    case IBV_WR_ATOMIC_WRITE: return "atomic write";
    default: return unknown;
  }
}

std::string_view name_of(ibv_qp_state state) noexcept {
  switch (state) {
    case IBV_QPS_RESET: return "reset";
    case IBV_QPS_INIT: return "init";
    case IBV_QPS_RTR: return "ready to receive";
    case IBV_QPS_RTS: return "ready to send";
    case IBV_QPS_SQD: return "send queue drained";
    case IBV_QPS_SQE: return "send queue error";
    case IBV_QPS_ERR: return "error";
    default: return unknown;
  }
}

std::string_view name_of(ibv_port_state state) noexcept {
  switch (state) {
    case IBV_PORT_NOP: return "no change";
    case IBV_PORT_DOWN: return "down";
    case IBV_PORT_INIT: return "initialising";
    case IBV_PORT_ARMED: return "armed";
    case IBV_PORT_ACTIVE: return "active";
    case IBV_PORT_ACTIVE_DEFER: return "active, deferring errors";
    default: return unknown;
  }
}

std::string_view name_of(ibv_gid_type type) noexcept {
  switch (type) {
    case IBV_GID_TYPE_IB: return "InfiniBand";
    case IBV_GID_TYPE_ROCE_V1: return "RoCE v1";
    case IBV_GID_TYPE_ROCE_V2: return "RoCE v2";
    default: return unknown;
  }
}

std::string_view name_of(ibv_event_type event) noexcept {
  switch (event) {
    case IBV_EVENT_CQ_ERR: return "completion queue error";
    case IBV_EVENT_QP_FATAL: return "queue pair fatal error";
    case IBV_EVENT_QP_REQ_ERR: return "queue pair invalid request";
    case IBV_EVENT_QP_ACCESS_ERR: return "queue pair access error";
    case IBV_EVENT_COMM_EST: return "communication established";
    case IBV_EVENT_SQ_DRAINED: return "send queue drained";
    case IBV_EVENT_PATH_MIG: return "path migrated";
    case IBV_EVENT_PATH_MIG_ERR: return "path migration error";
    case IBV_EVENT_DEVICE_FATAL: return "device fatal error";
    case IBV_EVENT_PORT_ACTIVE: return "port active";
    case IBV_EVENT_PORT_ERR: return "port down";
    case IBV_EVENT_LID_CHANGE: return "LID changed";
    case IBV_EVENT_PKEY_CHANGE: return "partition key changed";
    case IBV_EVENT_SM_CHANGE: return "subnet manager changed";
    case IBV_EVENT_SRQ_ERR: return "shared receive queue error";
    case IBV_EVENT_SRQ_LIMIT_REACHED: return "shared receive queue limit reached";
    case IBV_EVENT_QP_LAST_WQE_REACHED: return "last work request reached";
    case IBV_EVENT_CLIENT_REREGISTER: return "reregistration requested";
    case IBV_EVENT_GID_CHANGE: return "GID table changed";
    case IBV_EVENT_WQ_FATAL: return "work queue fatal error";
    default: return unknown;
  }
}

std::string_view name_of(rdma_cm_event_type event) noexcept {
  switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return "address resolved";
    case RDMA_CM_EVENT_ADDR_ERROR: return "address error";
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return "route resolved";
    case RDMA_CM_EVENT_ROUTE_ERROR: return "route error";
    case RDMA_CM_EVENT_CONNECT_REQUEST: return "connect request";
    case RDMA_CM_EVENT_CONNECT_RESPONSE: return "connect response";
    case RDMA_CM_EVENT_CONNECT_ERROR: return "connect error";
    case RDMA_CM_EVENT_UNREACHABLE: return "unreachable";
    case RDMA_CM_EVENT_REJECTED: return "rejected";
    case RDMA_CM_EVENT_ESTABLISHED: return "established";
    case RDMA_CM_EVENT_DISCONNECTED: return "disconnected";
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return "device removal";
    case RDMA_CM_EVENT_MULTICAST_JOIN: return "multicast joined";
    case RDMA_CM_EVENT_MULTICAST_ERROR: return "multicast error";
    case RDMA_CM_EVENT_ADDR_CHANGE: return "address changed";
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return "time-wait over";
    default: return unknown;
  }
}

std::string_view name_of_reject_reason(int reason) noexcept {
  switch (reason) {
    case 1: return "no queue pair available";
    case 2: return "no end-to-end context available";
    case 3: return "no resources available";
    case 4: return "timeout";
    case 5: return "unsupported request";
    case 6: return "invalid communication id";
    case 7: return "invalid communication instance";
    case 8: return "nobody is listening on that port";
    case 9: return "invalid transport type";
    case 10: return "stale connection";
    case 11: return "no such reliable datagram channel";
    case 12: return "invalid GID";
    case 13: return "invalid LID";
    case 14: return "invalid service level";
    case 15: return "invalid traffic class";
    case 16: return "invalid hop limit";
    case 17: return "invalid packet rate";
    case 18: return "invalid alternate GID";
    case 19: return "invalid alternate LID";
    case 20: return "invalid alternate service level";
    case 21: return "invalid alternate traffic class";
    case 22: return "invalid alternate hop limit";
    case 23: return "invalid alternate packet rate";
    case 24: return "port and connection manager redirected";
    case 25: return "port redirected";
    case 26: return "invalid path MTU";
    case 27: return "too few responder resources";
    case 28: return "rejected by the peer's program";
    case 29: return "invalid receiver-not-ready retry count";
    case 30: return "duplicate local communication id";
    case 31: return "unsupported class version";
    case 32: return "invalid flow label";
    case 33: return "invalid alternate flow label";
    case 35: return "vendor option not supported";
    default: return unknown;
  }
}

}  // namespace rdmio::verbs
