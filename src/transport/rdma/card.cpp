#include "transport/rdma/card.hpp"

#include <fstream>
#include <map>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "transport/rdma/software_drivers.hpp"

namespace rdmio::detail {
namespace {

template <class Key>
struct card_registry {
  std::mutex mutex;
  std::map<Key, std::weak_ptr<card>> cards;
};

int numa_node_of(const verbs::device& opened) {
  const std::string folder = opened.native()->device->ibdev_path;
  int node = no_node;
  return !folder.empty() && std::ifstream(folder + "/device/numa_node") >> node ? node : no_node;
}

}  // namespace

template <class Key, class Open>
result<std::shared_ptr<card>> card::find_or_open(const Key& key, Open open_device) {
  auto& registry = process_wide<card_registry<Key>>();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.cards, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<card>& known = registry.cards[key];
  // A device that has been removed may be back under its name.
  if (auto alive = known.lock(); alive && !alive->gone_) return alive;
  auto made = std::make_shared<card>();
  if (const auto opened = made->open(open_device()); !opened) return failure(opened.error());
  known = made;
  return made;
}

result<std::shared_ptr<card>> card::of(const verbs::cm_id& id) {
  return find_or_open(id.device_context(), [&] { return verbs::device::borrow(id); });
}

result<std::shared_ptr<card>> card::of(const std::string& device_name) {
  return find_or_open(device_name, [&] { return verbs::device::open(device_name); });
}

result<void> card::open(result<verbs::device> opened) {
  const auto register_byte = [this](verbs::memory_region& region, std::size_t offset,
                                    unsigned access) {
    return assign(region, verbs::memory_region::create(
                              domain(), probe_page_.bytes().subspan(offset, 1), access));
  };
  auto step = assign(device_, std::move(opened));
  if (step) step = assign(limits_, device_.query());
  if (step) step = assign(findings_, try_card(device_));
  auto own = step ? verbs::protection_domain::create(device_) : failure(step.error());
  if (!own) return failure(own.error());
  if (device_.is_iwarp()) traits_ = card_traits::iwarp();
  if (is_soft_roce(limits_)) traits_.access_ends = card_traits::access_end::with_registration;
  if (is_soft_iwarp(limits_)) traits_.access_ends = card_traits::access_end::with_queue_pair;
  numa_node_ = numa_node_of(device_);
  registrar_ = std::make_shared<registrar>(std::move(*own), has_windows());
  step = assign(probe_page_, pages::allocate(page_size()));
  if (step) step = register_byte(probe_target_, 0, IBV_ACCESS_REMOTE_READ);
  if (step) step = register_byte(probe_sink_, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  return step;
}

pci_distance card::distance_to(const gpu& device) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!distances_.contains(&device) && !had_memory([&] {
        distances_.emplace(&device,
                           distance_between(device_.native()->device->ibdev_path, device.facts()));
      }))
    return pci_distance::further;
  return distances_.find(&device)->second;
}

void card::subscribe(loop_handle loop, observer_ref observer) {
  const std::scoped_lock lock(mutex_);
  subscribers_.push_back({std::move(loop), std::move(observer)});
}

void card::unsubscribe(const observer_ref& observer) noexcept {
  const std::scoped_lock lock(mutex_);
  std::erase_if(subscribers_, [&](const subscriber& known) { return known.observer == observer; });
}

bool card::spread_async_events() noexcept {
  const std::scoped_lock lock(mutex_);
  for (;;) {
    const auto event = device_.next_event();
    if (!event) tell_all({.type = IBV_EVENT_DEVICE_FATAL});
    if (!event || !*event) return event.has_value();
    tell_all(**event);
  }
}

void card::tell_all(const verbs::async_event& event) noexcept {
  if (event.type == IBV_EVENT_DEVICE_FATAL) gone_ = true;
  for (const subscriber& known : subscribers_) {
    // Without the event, a link learns of a failure from its completions or its probes.
    had_memory([&] {
      known.loop.post([observer = known.observer, event] {
        if (*observer != nullptr) (*observer)->on_async_event(event);
      });
    });
  }
}

}  // namespace rdmio::detail
