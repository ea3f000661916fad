#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <rdmio/detail/language.hpp>

#include <string_view>

namespace rdmio::verbs {

// Short phrases for messages and logs, in static storage. A value that has none gives "unknown".

std::string_view name_of(ibv_wc_status status) noexcept;
std::string_view name_of(ibv_wc_opcode opcode) noexcept;
std::string_view name_of(ibv_wr_opcode opcode) noexcept;
std::string_view name_of(ibv_qp_state state) noexcept;
std::string_view name_of(ibv_port_state state) noexcept;
std::string_view name_of(ibv_gid_type type) noexcept;
std::string_view name_of(ibv_event_type event) noexcept;
std::string_view name_of(rdma_cm_event_type event) noexcept;

/// For the positive status of a REJECTED event on InfiniBand and RoCE.
std::string_view name_of_reject_reason(int reason) noexcept;

}  // namespace rdmio::verbs
