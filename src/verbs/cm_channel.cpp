#include <rdmio/verbs/cm_channel.hpp>

#include <rdmio/verbs/device_list.hpp>
#include <rdmio/verbs/process.hpp>

#include <span>

#include "base/failure.hpp"
#include "verbs/cm_state.hpp"
#include "verbs/descriptor.hpp"
#include "verbs/failures.hpp"
#include "verbs/shared_contexts.hpp"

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
void let_removed_devices_go(const fork_guard& held) noexcept {
  int count = 0;
  ibv_context** const contexts = rdma_get_devices(&count);
  if (contexts == nullptr) return;
  for (ibv_context* each : std::span(contexts, count)) note_shared_context(each, held);
  rdma_free_devices(contexts);
}

struct acknowledge {
  void operator()(rdma_cm_event* event) const { rdma_ack_cm_event(event); }
};

}  // namespace

result<cm_channel> cm_channel::create() {
  prepare_for_fork();
  const auto state = std::make_shared<cm_channel_state>();
  const fork_guard guard;
  if (const auto own = reopen_inherited_contexts(guard); !own) return failure(own.error());
  errno = 0;
  state->native = rdma_create_event_channel();
  if (state->native == nullptr) return creation_failure(errno);
  if (!close_on_fork(state->native->fd, guard)) return failure(out_of_memory());
  if (auto ready = prepare_event_descriptor(state->native->fd); !ready) {
    return failure(ready.error());
  }
  return cm_channel(state->native, state);
}

result<std::optional<cm_event>> cm_channel::next_event() const noexcept {
  // Memory first, so that a lack of it loses no event.
  cm_event event;
  std::shared_ptr<cm_id_state> state;
  if (!had_memory([&] {
        state = std::make_shared<cm_id_state>();
        event.private_data.reserve(max_private_data);
      }))
    return failure(out_of_memory());
  const fork_guard guard;
  const std::lock_guard lock(shared_state()->fetching);
  rdma_cm_event* fetched = nullptr;
  if (rdma_get_cm_event(native(), &fetched) != 0) {
    if (errno == EAGAIN) return std::nullopt;
    return device_failure(errno, "cannot fetch a connection event");
  }
  const std::unique_ptr<rdma_cm_event, acknowledge> raw(fetched);
  if (raw->event == RDMA_CM_EVENT_DEVICE_REMOVAL) let_removed_devices_go(guard);
  adopt_context(*raw->id, guard);

  const bool is_request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (is_request) {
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
