#include <rdmio/verbs/completion_channel.hpp>
#include <rdmio/verbs/completion_queue.hpp>
#include <rdmio/verbs/device.hpp>

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <mutex>

#include "base/failure.hpp"
#include "verbs/descriptor.hpp"
#include "verbs/failures.hpp"
#include "verbs/ownership.hpp"

namespace rdmio::detail {

struct completion_channel_state {
  ~completion_channel_state() {
    if (native == nullptr || made.inherited()) return;
    const fork_guard guard;
    forget_descriptor(native->fd, guard);
    // A queue that a removed device would not destroy keeps the channel busy for good.
    if (ibv_destroy_comp_channel(native) == EBUSY) close(native->fd);
  }

  fork_mark made;
  ibv_comp_channel* native = nullptr;
  std::shared_ptr<void> device;
  // Destroying a queue waits for all its fetched events to be acknowledged, so it must not overlap
  // a fetch that has not counted its event yet.
  std::mutex fetching;
};

}  // namespace rdmio::detail

namespace rdmio::verbs {

using namespace detail;

namespace {

// Each acknowledgement takes a lock in libibverbs.
constexpr unsigned acknowledgement_batch = 64;

struct queue_state {
  ~queue_state() {
    if (native == nullptr || made.inherited()) return;
    std::unique_lock<std::mutex> lock;
    if (channel) lock = std::unique_lock(channel->fetching);
    acknowledge();
    // On a removed device the queue may survive this, with events still in the channel.
    native->cq_context = nullptr;
    ibv_destroy_cq(native);
  }

  void acknowledge() {
    if (unacknowledged > 0) ibv_ack_cq_events(native, std::exchange(unacknowledged, 0));
  }

  fork_mark made;
  ibv_cq* native = nullptr;
  std::shared_ptr<void> device;
  std::shared_ptr<completion_channel_state> channel;
  std::uint64_t tag = 0;
  unsigned unacknowledged = 0;
};

}  // namespace

result<completion_channel> completion_channel::create(const device& parent) {
  constexpr std::string_view doing = "cannot create a completion channel";
  if (!parent) return empty_parent(doing, "device");
  const auto state = std::make_shared<completion_channel_state>();
  state->device = share(parent);
  const fork_guard guard;
  errno = 0;
  state->native = ibv_create_comp_channel(parent.native());
  if (state->native == nullptr) return device_failure(errno, doing);
  if (!close_on_fork(state->native->fd, guard)) return failure(out_of_memory());
  if (auto ready = prepare_event_descriptor(state->native->fd); !ready) {
    return failure(ready.error());
  }
  return completion_channel(state->native, state);
}

result<std::optional<completion_event>> completion_channel::next_event() const {
  const std::lock_guard lock(shared_state()->fetching);
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  while (ibv_get_cq_event(native(), &queue, &context) == 0) {
    if (auto* state = static_cast<queue_state*>(context)) {
      if (++state->unacknowledged == acknowledgement_batch) state->acknowledge();
      return completion_event{.queue = queue, .tag = state->tag};
    }
    ibv_ack_cq_events(queue, 1);
  }
  if (errno == EAGAIN) return std::nullopt;
  return device_failure(errno, "cannot fetch a completion event");
}

result<completion_queue> completion_queue::create(const device& parent,
                                                  const completion_queue_options& options) {
  constexpr std::string_view doing = "cannot create a completion queue";
  if (!parent) return empty_parent(doing, "device");
  if (options.capacity == 0) return explained(errc::invalid_argument, doing, "its capacity is 0");

  const auto state = std::make_shared<queue_state>();
  state->device = share(parent);
  state->tag = options.tag;
  if (options.channel != nullptr) {
    if (!*options.channel) return empty_parent(doing, "channel");
    if (options.channel->native()->context != parent.native()) {
      return explained(errc::invalid_argument, doing, "its channel belongs to another device");
    }
    state->channel = share(*options.channel);
  }

  const auto vectors = static_cast<std::uint32_t>(std::max(parent.native()->num_comp_vectors, 1));
  const auto capacity = static_cast<int>(std::min<std::uint32_t>(options.capacity, INT_MAX));
  errno = 0;
  state->native = ibv_create_cq(parent.native(), capacity, state.get(),
                                state->channel ? state->channel->native : nullptr,
                                static_cast<int>(options.vector % vectors));
  if (state->native == nullptr) {
    const int number = errno;
    const auto most = parent.query().value_or(ibv_device_attr{});
    return queue_failure(number, doing, {{"a capacity", options.capacity, most.max_cqe}});
  }
  return completion_queue(state->native, state);
}

result<> completion_queue::arm() const {
  constexpr std::string_view doing = "cannot arm a completion queue";
  if (native()->channel == nullptr) {
    return explained(errc::invalid_argument, doing, "it was created without a channel");
  }
  // Never for solicited completions only: Soft-iWARP would not wake for them.
  if (const int status = ibv_req_notify_cq(native(), 0)) {
    return device_failure(errno_in(status), doing);
  }
  return {};
}

}  // namespace rdmio::verbs

rdmio::error rdmio::detail::poll_failure(int status) noexcept {
  // The value is the driver's own code, and often no errno.
  return worded(errc::io_error, [status] {
    return "cannot poll a completion queue: it overran or the device failed (driver status " +
           std::to_string(status) + ")";
  });
}
