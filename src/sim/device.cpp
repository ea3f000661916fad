#include "sim/device.hpp"

#include <endian.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "sim/completion.hpp"
#include "sim/entry.hpp"
#include "sim/memory.hpp"
#include "sim/queue_pair.hpp"

#undef ibv_query_port

namespace rdmio::sim {
namespace {

constexpr std::uint32_t gid_table_length = 8;
constexpr std::uint32_t soft_iwarp_vendor = 0x626d74;
constexpr int object_limit = 1 << 17;
constexpr std::uint32_t first_interface_index = 1 << 30;  // beyond any interface of the host

__be64 guid_of(const card& home) { return htobe64(0x020000fffe000001 + home.index); }

device_context* open_context(world& w, card& home) {
  auto& opened = w.create<device_context>(&home);
  if (opened.ready.fd() < 0) {
    w.retire(opened);
    return nullptr;
  }
  // With `abi_compat` null, the header's inline functions use these or the exported symbols.
  opened.device = &home;
  opened.cmd_fd = -1;
  opened.async_fd = opened.ready.fd();
  opened.num_comp_vectors = 2;
  opened.ops.poll_cq = poll_completions;
  opened.ops.req_notify_cq = arm_completions;
  opened.ops.post_send = post_send;
  opened.ops.post_recv = post_receive;
  opened.ops.post_srq_recv = post_shared_receive;
  opened.ops.alloc_mw = allocate_window;
  opened.ops.dealloc_mw = free_window;
  return &opened;
}

ibv_device_attr attributes_of(const world& w, const card& home) {
  const profile& limits = home.profile;
  ibv_device_attr attributes{};
  // So that nobody takes what they have learnt of one fabric's card for true of the next one's.
  std::ranges::copy("simulated " + std::to_string(w.serial), attributes.fw_ver);
  attributes.node_guid = attributes.sys_image_guid = guid_of(home);
  attributes.max_mr_size = ~std::uint64_t{0};
  attributes.page_size_cap = page_size();
  attributes.max_qp = attributes.max_cq = attributes.max_mr = attributes.max_pd = object_limit;
  attributes.max_qp_wr = static_cast<int>(limits.max_queue_depth);
  attributes.max_sge = static_cast<int>(limits.max_sge);
  attributes.max_sge_rd = home.iwarp() ? 1 : attributes.max_sge;
  attributes.max_cqe = static_cast<int>(limits.max_completions);
  attributes.max_qp_rd_atom = attributes.max_qp_init_rd_atom = limits.max_reads;
  attributes.max_res_rd_atom = object_limit * limits.max_reads;
  attributes.atomic_cap = !limits.atomics         ? IBV_ATOMIC_NONE
                          : limits.global_atomics ? IBV_ATOMIC_GLOB
                                                  : IBV_ATOMIC_HCA;
  attributes.max_pkeys = static_cast<std::uint16_t>(home.pkeys.size());
  attributes.phys_port_cnt = 1;
  if (home.iwarp() && !home.beside_tcp) attributes.vendor_id = soft_iwarp_vendor;
  if (!home.iwarp()) attributes.device_cap_flags |= IBV_DEVICE_RC_RNR_NAK_GEN;
  if (limits.memory_windows) {
    attributes.device_cap_flags |=
        IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
    attributes.max_mw = object_limit;
  }
  if (limits.shared_receive_queues) {
    attributes.max_srq = object_limit;
    attributes.max_srq_wr = attributes.max_qp_wr;
    attributes.max_srq_sge = attributes.max_sge;
  }
  return attributes;
}

/// The width and the speed of a lane, in the codes of `ibv_port_attr`.
std::pair<std::uint8_t, std::uint8_t> lanes_for(std::uint32_t gigabits) {
  const bool one_lane = gigabits == 10 || gigabits == 25 || gigabits == 50;
  const std::uint32_t lane = one_lane ? gigabits : gigabits / 4;
  return {one_lane ? 1 : 2, lane == 10 ? 4 : lane == 25 ? 32 : lane == 50 ? 64 : 128};
}

ibv_port_attr port_of(const card& home) {
  constexpr std::uint8_t disabled = 3;
  constexpr std::uint8_t link_up = 5;
  const bool infiniband = home.profile.link == link_type::infiniband;
  ibv_port_attr port{};
  port.state = home.port_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  port.phys_state = home.port_down ? disabled : link_up;
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = active_mtu(home);
  port.gid_tbl_len = gid_table_length;
  port.max_msg_sz = home.profile.max_message_size;
  port.pkey_tbl_len = static_cast<std::uint16_t>(home.pkeys.size());
  port.lid = home.lid();
  port.sm_lid = infiniband ? 1 : 0;
  std::tie(port.active_width, port.active_speed) = lanes_for(home.profile.gigabits_per_second);
  port.link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  if (home.profile.link == link_type::roce) port.flags = IBV_QPF_GRH_REQUIRED;
  return port;
}

object* subject_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return static_cast<completion_queue*>(event.element.cq);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return static_cast<shared_queue*>(event.element.srq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return static_cast<queue_pair*>(event.element.qp);
    default: return nullptr;
  }
}

/// A list that ends with null, for the caller to hand back.
template <class T>
T** release_list(const std::vector<T*>& items, int* count) {
  auto list = std::make_unique<T*[]>(items.size() + 1);
  std::ranges::copy(items, list.get());
  if (count != nullptr) *count = static_cast<int>(items.size());
  return list.release();
}

}  // namespace

device_context* shared_context(world& w, card& home) {
  if (home.shared_context == nullptr) home.shared_context = open_context(w, home);
  if (home.shared_context != nullptr) home.shared_context->internal = true;
  return home.shared_context;
}

void raise_event(world& w, ibv_context* context, object& subject, ibv_event_type type) {
  ibv_async_event event{.element = {}, .event_type = type};
  if (subject.kind == object_kind::queue_pair) {
    event.element.qp = static_cast<queue_pair*>(&subject);
  } else if (subject.kind == object_kind::completion_queue) {
    event.element.cq = static_cast<completion_queue*>(&subject);
  } else {
    event.element.srq = static_cast<shared_queue*>(&subject);
  }
  context_of(context).events.push_back({event, &subject});
  w.set_ready(context_of(context).ready, true);
}

void raise_event(world& w, const card& home, ibv_event_type type, int port) {
  ibv_async_event event{.element = {}, .event_type = type};
  event.element.port_num = type == IBV_EVENT_DEVICE_FATAL ? 0 : port;
  for (device_context* each : w.all<device_context>()) {
    if (each->home != &home) continue;
    each->events.push_back({event, nullptr});
    w.set_ready(each->ready, true);
  }
}

void forget_events(world& w, ibv_context* context, const object& subject) {
  device_context& owner = context_of(context);
  std::erase_if(owner.events, [&](const auto& queued) { return queued.subject == &subject; });
  w.set_ready(owner.ready, !owner.events.empty());
}

// A RoCE table is laid out to catch guesses: link-local v1 and v2, a hole, then the address as v1
// and as v2.
std::optional<ibv_gid_entry> gid_at(const card& home, std::uint32_t index) {
  if (index == 2 || index > default_gid_index(home)) return std::nullopt;
  ibv_gid_entry entry{};
  entry.gid_index = index;
  entry.port_num = 1;
  entry.gid_type = IBV_GID_TYPE_IB;
  if (home.profile.link == link_type::roce) {
    entry.gid_type = index % 3 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    entry.ndev_ifindex = first_interface_index + home.index;
  }
  if (index < 2) {
    entry.gid.global = {htobe64(0xfe80000000000000), guid_of(home)};
  } else {
    std::ranges::copy(home.address.bytes, entry.gid.raw);
  }
  return entry;
}

std::uint8_t default_gid_index(const card& home) {
  return home.profile.link == link_type::roce ? 4 : 0;
}

card* card_at(world& w, const card& from, const ibv_ah_attr& path) {
  for (card& candidate : w.cards) {
    if (candidate.iwarp() != from.iwarp()) continue;
    if (from.lid() != 0 && candidate.lid() != 0) {
      if (candidate.lid() == path.dlid) return &candidate;
      continue;
    }
    for (std::uint32_t index = 0; path.is_global != 0 && index < gid_table_length; ++index) {
      const auto entry = gid_at(candidate, index);
      if (entry && std::ranges::equal(entry->gid.raw, path.grh.dgid.raw)) return &candidate;
    }
  }
  return nullptr;
}

ibv_mtu active_mtu(const card& home) {
  return static_cast<ibv_mtu>(std::countr_zero(home.profile.mtu / 128));
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

ibv_device** ibv_get_device_list(int* num_devices) {
  std::vector<ibv_device*> present;
  const bool no_fabric = world_lock().get() == nullptr;
  const int error = no_fabric ? 0 : enter("ibv_get_device_list", [&](world& w) {
    for (card& each : w.cards) {
      if (!each.removed) present.push_back(&each);
    }
    return 0;
  });
  return null_on(error, error == 0 ? release_list(present, num_devices) : nullptr);
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_context** rdma_get_devices(int* num_devices) {
  std::vector<ibv_context*> present;
  const int error = enter("rdma_get_devices", [&](world& w) {
    for (card& each : w.cards) {
      if (each.removed) continue;
      if (shared_context(w, each) == nullptr) return EMFILE;
      present.push_back(each.shared_context);
    }
    return present.empty() ? ENODEV : 0;
  });
  if (num_devices != nullptr) *num_devices = 0;
  return null_on(error, error == 0 ? release_list(present, num_devices) : nullptr);
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }
int ibv_get_device_index(ibv_device* device) { return static_cast<card*>(device)->index; }
__be64 ibv_get_device_guid(ibv_device* device) { return guid_of(*static_cast<card*>(device)); }
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* opened = nullptr;
  const int error = enter("ibv_open_device", [&](world& w) {
    card& home = *static_cast<card*>(device);
    if (home.removed) return ENODEV;
    opened = open_context(w, home);
    return opened == nullptr ? EMFILE : 0;
  });
  return null_on(error, opened);
}

int ibv_close_device(ibv_context* context) {
  return minus_one_on(
      destroy<device_context>("ibv_close_device", context, [](world& w, device_context& closed) {
        closed.ready.close();
        if (!closed.internal) return;
        w.violate(rule::destruction_order, closed, "closed, but it belongs to librdmacm");
        closed.home->shared_context = nullptr;
      }));
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return command<device_context>("ibv_query_device", context,
                                 [&](world& w, device_context& opened) {
                                   *device_attr = attributes_of(w, *opened.home);
                                   return 0;
                                 });
}

int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return command<device_context>("ibv_query_port", context, [&](world&, device_context& opened) {
    if (port_num != 1) return EINVAL;
    const ibv_port_attr port = port_of(*opened.home);
    std::memcpy(port_attr, &port, offsetof(ibv_port_attr, port_cap_flags2));
    return 0;
  });
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return minus_one_on(
      command<device_context>("ibv_query_gid", context, [&](world&, device_context& opened) {
        if (port_num != 1 || static_cast<std::uint32_t>(index) >= gid_table_length) return EINVAL;
        *gid = gid_at(*opened.home, index).value_or(ibv_gid_entry{}).gid;
        return 0;
      }));
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t /*entry_size*/) {
  return command<device_context>("ibv_query_gid_ex", context, [&](world&, device_context& opened) {
    if (port_num != 1 || gid_index >= gid_table_length || flags != 0) return EINVAL;
    const auto found = gid_at(*opened.home, gid_index);
    if (!found) return ENODATA;
    *entry = *found;
    return 0;
  });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t /*entry_size*/) {
  std::size_t count = 0;
  const int error =
      command<device_context>("ibv_query_gid_table", context, [&](world&, device_context& opened) {
        for (std::uint32_t index = 0; index < gid_table_length; ++index) {
          const auto found = gid_at(*opened.home, index);
          if (!found) continue;
          if (count == max_entries || flags != 0) return EINVAL;
          entries[count++] = *found;
        }
        return 0;
      });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  return minus_one_on(
      command<device_context>("ibv_query_pkey", context, [&](world&, object& opened) {
        const auto& table = opened.home->pkeys;
        if (port_num != 1 || static_cast<std::size_t>(index) >= table.size()) return EINVAL;
        *pkey = htobe16(table[index]);
        return 0;
      }));
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return minus_one_on(
      enter<device_context>("ibv_get_async_event", context, [&](world& w, device_context& opened) {
        if (opened.events.empty() && opened.home->removed) return EIO;
        if (const int error = await_event(w, opened, opened.ready, opened.events)) return error;
        const auto next = opened.events.front();
        opened.events.pop_front();
        w.set_ready(opened.ready, !opened.events.empty());
        if (next.subject != nullptr) ++next.subject->unacknowledged;
        *event = next.event;
        return 0;
      }));
}

void ibv_ack_async_event(ibv_async_event* event) {
  const world_lock lock;
  if (lock.get() == nullptr) return;
  if (object* subject = subject_of(*event)) --subject->unacknowledged;
}
