#include <rdmio/verbs/cm_channel.hpp>

#include <rdmio/verbs/device_list.hpp>
#include <rdmio/verbs/process.hpp>

#include "base/failure.hpp"
#include "verbs/cm_state.hpp"
#include "verbs/descriptor.hpp"
#include "verbs/failures.hpp"

namespace rdmio::verbs {

using namespace detail;

namespace {

// librdmacm gives the same few errnos for a missing device, module or permission.
std::unexpected<error> creation_failure(int number) {
  constexpr std::string_view doing = "cannot open the RDMA connection manager";
  if (number == EMFILE || number == ENFILE || number == ENOMEM)
    return device_failure(number, doing);
  const auto devices = device_list::query();
  if (!devices) return failure(in_context(std::string(doing), devices.error()));
  if (devices->empty()) return no_rdma_on_host(doing);
  if (number == ENOENT && is_forbidden("/dev/infiniband/rdma_cm")) number = EACCES;
  if (number == EACCES || number == EPERM) {
    return explained(errc::access_denied, doing,
                     "permission denied (allow reading and writing /dev/infiniband/rdma_cm)",
                     number);
  }
  if (number != ENOENT && number != ENODEV) return device_failure(number, doing);
  return explained(errc::no_device, doing,
                   "/dev/infiniband/rdma_cm is missing (run `modprobe rdma_ucm`)", number);
}

// librdmacm notices a removal only when it lists the devices. Until then it keeps the context open,
// and a software driver's removal waits for that.
void let_removed_devices_go() {
  if (ibv_context** contexts = rdma_get_devices(nullptr)) rdma_free_devices(contexts);
}

struct acknowledge {
  void operator()(rdma_cm_event* event) const { rdma_ack_cm_event(event); }
};

}  // namespace

result<cm_channel> cm_channel::create() {
  prepare_for_fork();
  const auto state = std::make_shared<cm_channel_state>();
  errno = 0;
  state->native = rdma_create_event_channel();
  if (state->native == nullptr) return creation_failure(errno);
  if (auto ready = prepare_event_descriptor(state->native->fd); !ready) {
    return failure(ready.error());
  }
  return cm_channel(state->native, state);
}

result<std::optional<cm_event>> cm_channel::next_event() const {
  // Declared first: if an allocation throws, the new id may go only after the acknowledgement.
  cm_event event;
  const std::lock_guard lock(shared_state()->fetching);
  rdma_cm_event* fetched = nullptr;
  if (rdma_get_cm_event(native(), &fetched) != 0) {
    if (errno == EAGAIN) return std::nullopt;
    return device_failure(errno, "cannot fetch a connection event");
  }
  const std::unique_ptr<rdma_cm_event, acknowledge> raw(fetched);
  if (raw->event == RDMA_CM_EVENT_DEVICE_REMOVAL) let_removed_devices_go();

  const bool is_request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (is_request) {
    const auto state = std::make_shared<cm_id_state>();
    state->channel = shared_state();
    state->native = raw->id;
    state->native->context = tag_to_context(0);
    event.new_id = cm_id(state);
  }
  event.type = raw->event;
  event.status = raw->status;
  event.id = is_request ? raw->listen_id : raw->id;
  event.tag = tag_of(*event.id);

  const rdma_conn_param& peer = raw->param.conn;
  event.parameters = {.responder_resources = peer.responder_resources,
                      .initiator_depth = peer.initiator_depth,
                      .retry_count = peer.retry_count,
                      .rnr_retry_count = peer.rnr_retry_count,
                      .flow_control = peer.flow_control != 0};
  if (const auto* data = static_cast<const std::byte*>(peer.private_data)) {
    event.private_data.assign(data, data + peer.private_data_len);
  }
  return event;
}

}  // namespace rdmio::verbs
