#include "transport/rdma/device_context.hpp"

#include <rdmio/verbs/names.hpp>

#include <thread>

#include "base/failure.hpp"
#include "memory/buffer_pool.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/pair_link.hpp"
#include "transport/rdma/send_queue.hpp"
#include "transport/rdma/shared_receives.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

/// Queues grow from the first size, so that one connection pins little and thousands need few
/// queues.
constexpr std::uint32_t first_queue_size = 512;
constexpr std::uint32_t largest_queue_size = 32'767;
constexpr duration tidy_interval = 1s;
/// A card that is there answers in microseconds, and no program should wait long for one that is
/// not.
constexpr duration longest_wind_down = 100ms;
constexpr duration wind_down_step = 100us;

}  // namespace

class device_context::registry final : public service {
 public:
  explicit registry(loop_core& loop) : loop_(loop) {
    // Links copy into it until they go, so it must be made first and destroyed last.
    heap_pool::of(loop);
  }

  result<device_context*> find_or_add(loop_core& owner, result<std::shared_ptr<card>> device) {
    if (!device) return failure(device.error());
    for (device_context& known : contexts_) {
      if (known.card_ != *device || known.failure_) continue;
      known.used_lately_ = true;
      return &known;
    }
    device_context& added = contexts_.emplace_back(owner, std::move(*device));
    if (const auto started = or_out_of_memory([&] { return added.start(); }); !started) {
      contexts_.pop_back();
      return failure(started.error());
    }
    if (!timer_.running()) tidy_later();
    return &contexts_.back();
  }

 private:
  void tidy_later() { timer_.start(loop_, tidy_interval, continuation::to<&registry::tidy>(this)); }

  void tidy() noexcept {
    contexts_.remove_if([](device_context& known) { return known.tidy(); });
    if (!contexts_.empty()) tidy_later();
  }

  loop_core& loop_;
  std::list<device_context> contexts_;
  timer timer_;
};

result<device_context*> device_context::of(loop_core& owner, const verbs::cm_id& id) {
  return owner.use<registry>().find_or_add(owner, card::of(id));
}

result<device_context*> device_context::of(loop_core& owner, const std::string& device_name) {
  return owner.use<registry>().find_or_add(owner, card::of(device_name));
}

device_context::device_context(loop_core& owner, std::shared_ptr<card> device)
    : loop_(owner),
      card_(std::move(device)),
      self_(std::make_shared<card_observer*>(static_cast<card_observer*>(this))),
      pool_(registered_pool::create(loop_, card_->domain())),
      vector_(card_->take_interrupt_vector()) {
  pool_->prefer_node(card_->numa_node());
  buffer_pool::prefer_node(loop_, card_->numa_node());
  // Last, since only the destructor undoes it.
  card_->subscribe(owner.handle(), self_);
}

result<void> device_context::start() {
  auto channel = verbs::completion_channel::create(card_->device());
  if (!channel) return failure(channel.error());
  channel_ = std::move(*channel);
  auto watching =
      completion_watch_.start(loop_.io(), channel_.fd(), EPOLLIN,
                              continuation::to<&device_context::completions_ready>(this));
  if (!watching) return watching;
  return async_watch_.start(loop_.io(), card_->device().fd(), EPOLLIN,
                            continuation::to<&device_context::async_events_ready>(this));
}

device_context::~device_context() {
  *self_ = nullptr;
  card_->unsubscribe(self_);
  const time_point deadline = later(loop_.now(), longest_wind_down);
  while (!orphans_.empty()) {
    for (completion_poller& queue : pollers_) queue.drain();
    if (orphans_.front().still_lingers() && loop_.now() < deadline) {
      clock* const replaced = loop_.options().clock;
      std::this_thread::sleep_for(std::min(
          wind_down_step, replaced != nullptr ? replaced->idle_until(deadline) : wind_down_step));
    } else {
      const std::unique_ptr<pair_link> finished(&orphans_.pop_front());
    }
  }
}

void device_context::adopt(pair_link& orphan) noexcept { orphans_.push_back(orphan); }

result<completion_poller*> device_context::find_room(std::uint32_t entries) {
  std::uint32_t size = first_queue_size;
  for (completion_poller& known : pollers_) {
    if (known.has_room(entries)) return &known;
    // A queue that has failed is not full, and says nothing of demand.
    if (!known.has_room(0)) continue;
    size = std::max(size, 4 * std::min(known.queue().capacity(), largest_queue_size));
  }
  size = std::min({size, largest_queue_size, static_cast<std::uint32_t>(card_->limits().max_cqe)});
  // An advertised maximum may be out of reach, and a queue counts as locked memory.
  for (;; size /= 2) {
    auto queue = verbs::completion_queue::create(
        card_->device(),
        {.capacity = std::max(size, entries), .channel = &channel_, .vector = vector_});
    if (queue) return &pollers_.emplace_back(loop_, std::move(*queue));
    if (size <= entries) return failure(queue.error());
  }
}

result<std::shared_ptr<shared_receives>> device_context::find_shared_receives() {
  std::erase_if(shared_receives_, [](const auto& queue) { return queue.expired(); });
  const auto known = shared_receives_.empty() ? nullptr : shared_receives_.back().lock();
  if (known && known->in_service()) known->poller().drain();
  if (known && known->in_service()) return known->has_room_for_a_link() ? known : nullptr;
  auto made = shared_receives::create(*this);
  if (made) shared_receives_.push_back(*made);
  return made;
}

void device_context::completions_ready() noexcept {
  for (;;) {
    const auto event = channel_.next_event();
    if (!event) return fail_all(event.error());
    if (!*event) return;
    for (completion_poller& known : pollers_) {
      if (known.queue().native() == (*event)->queue) known.fired();
    }
  }
}

void device_context::async_events_ready() noexcept {
  if (!card_->spread_async_events()) async_watch_.stop();
}

void device_context::on_async_event(const verbs::async_event& event) noexcept {
  const auto reported = [&] {
    return worded(errc::io_error, [&] {
      return std::string(card_->device().name()) +
             " reported: " + std::string(verbs::name_of(event.type));
    });
  };
  switch (event.type) {
    case IBV_EVENT_DEVICE_FATAL: return fail_all(device_gone());
    case IBV_EVENT_CQ_ERR:
      for (completion_poller& known : pollers_) {
        if (known.queue().native() == event.cq) known.fail(reported());
      }
      return;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST: {
      const auto& links = links_for(event.qp_number);
      for (pair_link* next = links.first(); next != nullptr;)
        std::exchange(next, links.after(*next))->on_async_event(event);
      return;
    }
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      for (const auto& queue : shared_receives_) {
        if (const auto shared = queue.lock()) shared->on_async_event(event);
      }
      return;
    // A link that has no other way waits for the port. If that stays down, its probes fail it.
    case IBV_EVENT_PORT_ERR:
      ports_down_[event.port] = true;
      for (const auto& links : links_by_number_) {
        for (pair_link* each = links.first(); each != nullptr; each = links.after(*each))
          each->on_port_down(event.port);
      }
      return;
    case IBV_EVENT_PORT_ACTIVE: ports_down_[event.port] = false; return;
    // These concern features that links do not use, or changes that a connected queue pair either
    // survives or reports through its completions.
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE:
    default: return;
  }
}

void device_context::fail_all(const error& cause) noexcept {
  failure_ = cause;
  completion_watch_.stop();
  async_watch_.stop();
  for (completion_poller& known : pollers_) known.fail(cause);
}

bool device_context::tidy() noexcept {
  pool_->trim();
  pollers_.remove_if([](const completion_poller& known) { return known.unused(); });
  if (std::exchange(used_lately_, false) || !pollers_.empty() || !orphans_.empty()) return false;
  pool_->deregister();
  return true;
}

}  // namespace rdmio::detail
