#include <rdmio/verbs/device.hpp>

#include <endian.h>
#include <net/if.h>
#include <rdmio/verbs/cm_channel.hpp>
#include <rdmio/verbs/cm_id.hpp>
#include <rdmio/verbs/device_list.hpp>
#include <rdmio/verbs/process.hpp>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/failure.hpp"
#include "base/ip_address.hpp"
#include "base/text.hpp"
#include "verbs/descriptor.hpp"
#include "verbs/failures.hpp"
#include "verbs/ownership.hpp"
#include "verbs/shared_contexts.hpp"

namespace rdmio::verbs {

using namespace detail;

namespace {

std::unexpected<error> unknown_device(const device_list& list, std::string_view doing) {
  if (list.empty()) return no_rdma_on_host(doing);
  std::string known;
  for (const std::string& name : list.names()) known += (known.empty() ? "" : ", ") + name;
  return explained(errc::no_device, doing, "there is no such device (this host has " + known + ")");
}

/// An id that only keeps its device's context open.
struct placeholder {
  /// Fetching the event of a removal is what lets librdmacm close the context afterwards.
  ~placeholder() {
    if (id) std::ignore = channel.next_event();
  }

  bool bind_beside(const cm_id& model) {
    channel = cm_channel::create().value_or(cm_channel());
    id = cm_id::create(channel).value_or(cm_id());
    return id && id.bind(ip_address(model.local_address()).with_port(0).get()) &&
           id.device_context() == model.device_context();
  }

  cm_channel channel;
  cm_id id;
};

// librdmacm closes the context of a removed device once no id and no list refers to it, even if
// domains and queues are still open on it. A list is the second choice, since it also keeps every
// other device from going. It fails if any of them cannot be opened, and then the id itself has to
// be held.
std::shared_ptr<void> hold_context_of(const cm_id& id) {
  if (auto own = std::make_shared<placeholder>(); own->bind_beside(id)) return own;
  const fork_guard guard;
  int count = 0;
  if (ibv_context** contexts = rdma_get_devices(&count)) {
    for (ibv_context* each : std::span(contexts, count)) note_shared_context(each, guard);
    auto list = adopt(contexts, rdma_free_devices);
    if (std::count(contexts, contexts + count, id.device_context()) > 0) return list;
  }
  return share(id);
}

void close_device(ibv_context* context) noexcept {
  const fork_guard guard;
  forget_descriptor(context->cmd_fd, guard);
  forget_descriptor(context->async_fd, guard);
  ibv_close_device(context);
}

std::string netdev_name(std::uint32_t index) {
  std::array<char, IF_NAMESIZE> name{};
  return index != 0 && if_indextoname(index, name.data()) != nullptr ? name.data() : "";
}

async_event copy_of(const ibv_async_event& raw) {
  async_event event{.type = raw.event_type};
  switch (raw.event_type) {
    case IBV_EVENT_CQ_ERR: event.cq = raw.element.cq; break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: event.srq = raw.element.srq; break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: event.qp_number = raw.element.qp->qp_num; break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE: event.port = static_cast<std::uint8_t>(raw.element.port_num); break;
    default: break;
  }
  return event;
}

}  // namespace

result<device_list> device_list::query() {
  const fork_guard guard;
  int count = 0;
  errno = 0;
  if (ibv_device** list = ibv_get_device_list(&count)) {
    return device_list(list, adopt(list, ibv_free_device_list));
  }
  if (errno == 0 || errno == ENOSYS || errno == ENOENT || errno == ENODEV) return device_list();
  return system_failure("cannot list the RDMA devices");
}

std::span<ibv_device* const> device_list::entries() const noexcept {
  std::size_t count = 0;
  while (native() != nullptr && native()[count] != nullptr) ++count;
  return {native(), count};
}

std::vector<std::string> device_list::names() const {
  std::vector<std::string> all;
  for (const ibv_device* entry : entries()) all.emplace_back(entry->name);
  return all;
}

result<device> device::open(const device_list& list, std::string_view name) {
  const std::string doing = "cannot open RDMA device " + quote(name);
  const auto entries = list.entries();
  const auto found =
      std::ranges::find_if(entries, [&](const ibv_device* entry) { return entry->name == name; });
  if (found == entries.end()) return unknown_device(list, doing);

  prepare_for_fork();
  const fork_guard guard;
  errno = 0;
  ibv_context* context = ibv_open_device(*found);
  if (context == nullptr) {
    int number = errno;
    const std::string file = std::string("/dev/infiniband/") + (*found)->dev_name;
    if (number == ENOENT && is_forbidden(file)) number = EACCES;
    if (number != EACCES && number != EPERM) return pinning_failure(number, doing);
    return explained(errc::access_denied, doing,
                     "permission denied (allow reading and writing " + file + ")", number);
  }
  device opened(context, adopt(context, close_device));
  if (!close_on_fork(context->cmd_fd, guard) || !close_on_fork(context->async_fd, guard))
    return failure(out_of_memory());
  if (auto ready = prepare_event_descriptor(opened.fd()); !ready) return failure(ready.error());
  return opened;
}

result<device> device::open(std::string_view name) {
  const auto list = device_list::query();
  if (!list) return failure(list.error());
  return open(*list, name);
}

result<device> device::borrow(const cm_id& id) {
  constexpr std::string_view doing = "cannot borrow an RDMA device";
  if (!id) return empty_parent(doing, "id");
  if (id.device_context() == nullptr) {
    return explained(errc::no_device, doing,
                     "the id has none (bind it to a device's address, or resolve a peer's)");
  }
  device borrowed(id.device_context(), hold_context_of(id));
  if (auto ready = prepare_event_descriptor(borrowed.fd()); !ready) return failure(ready.error());
  return borrowed;
}

result<ibv_device_attr> device::query() const {
  ibv_device_attr attributes{};
  if (const int status = ibv_query_device(native(), &attributes)) {
    return device_failure(errno_in(status), "cannot query " + std::string(name()));
  }
  return attributes;
}

result<ibv_port_attr> device::query_port(std::uint8_t port) const {
  ibv_port_attr attributes{};
  if (const int status = ibv_query_port(native(), port, &attributes)) {
    const auto doing = "cannot query port " + std::to_string(port) + " of " + std::string(name());
    if (errno_in(status) != EINVAL) return device_failure(errno_in(status), doing);
    return explained(errc::invalid_argument, doing, "no such port (ports count from 1)", EINVAL);
  }
  return attributes;
}

result<std::vector<gid_entry>> device::query_gids(std::uint8_t port) const {
  const auto attributes = query_port(port);
  if (!attributes) return failure(attributes.error());

  std::vector<gid_entry> table;
  for (std::uint32_t index = 0; std::cmp_less(index, attributes->gid_tbl_len); ++index) {
    ibv_gid_entry raw{};
    const int number = errno_in(ibv_query_gid_ex(native(), port, index, &raw, 0));
    if (number == ENODATA) continue;
    if (number != 0)
      return device_failure(number, "cannot read the GIDs of " + std::string(name()));
    table.push_back({.gid = raw.gid,
                     .index = index,
                     .type = static_cast<ibv_gid_type>(raw.gid_type),
                     .netdev_index = raw.ndev_ifindex,
                     .netdev = netdev_name(raw.ndev_ifindex)});
  }
  return table;
}

result<std::uint16_t> device::query_pkey(std::uint8_t port, std::uint16_t index) const {
  __be16 key = 0;
  if (ibv_query_pkey(native(), port, index, &key) == 0) return be16toh(key);
  const int number = errno;
  return device_failure(number, "cannot read the partition keys of " + std::string(name()));
}

result<std::optional<async_event>> device::next_event() const {
  ibv_async_event raw{};
  if (ibv_get_async_event(native(), &raw) != 0) {
    if (errno == EAGAIN) return std::nullopt;
    return device_failure(errno, "cannot fetch a device event");
  }
  // The object that the event names is safe from destruction only until the acknowledgement.
  const async_event event = copy_of(raw);
  ibv_ack_async_event(&raw);
  return event;
}

}  // namespace rdmio::verbs
