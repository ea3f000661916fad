#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace rdmio::sim {

/// The calls that are counted and can be made to fail, as a program spells them.
inline constexpr auto call_names = std::to_array<std::string_view>({
    "ibv_get_device_list",
    "ibv_open_device",
    "ibv_close_device",
    "ibv_query_device",
    "ibv_query_port",
    "ibv_query_gid",
    "ibv_query_gid_ex",
    "ibv_query_gid_table",
    "ibv_query_pkey",
    "ibv_get_async_event",
    "ibv_alloc_pd",
    "ibv_dealloc_pd",
    "ibv_reg_mr",
    "ibv_reg_dmabuf_mr",
    "ibv_dereg_mr",
    "ibv_alloc_mw",
    "ibv_dealloc_mw",
    "ibv_create_comp_channel",
    "ibv_destroy_comp_channel",
    "ibv_create_cq",
    "ibv_resize_cq",
    "ibv_destroy_cq",
    "ibv_poll_cq",
    "ibv_req_notify_cq",
    "ibv_get_cq_event",
    "ibv_create_qp",
    "ibv_modify_qp",
    "ibv_query_qp",
    "ibv_destroy_qp",
    "ibv_post_send",
    "ibv_post_recv",
    "ibv_create_srq",
    "ibv_modify_srq",
    "ibv_query_srq",
    "ibv_destroy_srq",
    "ibv_post_srq_recv",
    "rdma_get_devices",
    "rdma_create_event_channel",
    "rdma_create_id",
    "rdma_destroy_id",
    "rdma_migrate_id",
    "rdma_set_option",
    "rdma_get_cm_event",
    "rdma_bind_addr",
    "rdma_resolve_addr",
    "rdma_resolve_route",
    "rdma_listen",
    "rdma_create_qp",
    "rdma_init_qp_attr",
    "rdma_connect",
    "rdma_establish",
    "rdma_accept",
    "rdma_reject",
    "rdma_notify",
    "rdma_disconnect",
});

/// `call_names.size()` for an unknown name.
constexpr std::size_t call_index(std::string_view name) {
  std::size_t index = 0;
  while (index < call_names.size() && call_names[index] != name) ++index;
  return index;
}

/// One of `call_names`, looked up while compiling.
struct call {
  consteval call(const char* spelled) : index(call_index(spelled)), name(call_names.at(index)) {}

  std::size_t index;
  std::string_view name;
};

}  // namespace rdmio::sim
