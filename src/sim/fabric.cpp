#include <algorithm>
#include <bit>
#include <stdexcept>

#include <rdmio/sim.hpp>
#include "sim/device_writes.hpp"
#include "sim/faults.hpp"
#include "sim/world.hpp"

namespace rdmio::sim {
namespace {

[[noreturn]] void misuse(std::string_view problem, std::string_view subject = {}) {
  throw std::logic_error(std::string("rdmio::sim: ").append(problem).append(subject));
}

ip_address unused_address(const world& w, const std::string& text) {
  const auto address = ip_address::parse(text);
  if (!address || address->is_wildcard() || address->is_loopback()) {
    misuse("not an IP address that a device can have: ", text);
  }
  for (const card& other : w.cards) {
    if (other.has(*address)) misuse("another device has the address ", text);
  }
  return *address;
}

void add_card(world& w, const device& wanted) {
  const ip_address address = unused_address(w, wanted.address);
  if (wanted.name.empty() || wanted.name.size() >= IBV_SYSFS_NAME_MAX) {
    misuse("a device's name needs 1 to 63 characters: ", wanted.name);
  }
  const std::uint32_t mtu = wanted.profile.mtu;
  if (!std::has_single_bit(mtu) || mtu < 256 || mtu > 4096) {
    misuse("the MTU must be 256, 512, 1024, 2048 or 4096 on ", wanted.name);
  }
  if (wanted.sysfs_folder.size() >= IBV_SYSFS_PATH_MAX)
    misuse("the sysfs folder has more than 255 characters on ", wanted.name);
  if (wanted.pkeys.empty()) misuse("the partition table is empty on ", wanted.name);
  for (const card& other : w.cards) {
    if (other.name == wanted.name) misuse("another device has the name ", wanted.name);
  }
  card& added = w.cards.emplace_back();
  added.profile = wanted.profile;
  added.address = address;
  for (const std::string& text : wanted.more_addresses)
    added.more_addresses.push_back(unused_address(w, text));
  if (wanted.profile.link == link_type::infiniband) added.pkeys = wanted.pkeys;
  added.beside_tcp = wanted.on_host && added.iwarp();
  added.index = static_cast<std::uint16_t>(w.cards.size() - 1);
  added.node_type = added.iwarp() ? IBV_NODE_RNIC : IBV_NODE_CA;
  added.transport_type = added.iwarp() ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  std::ranges::copy(wanted.name, added.name);
  std::ranges::copy(wanted.sysfs_folder, added.ibdev_path);
}

card& card_named(world& w, std::string_view name) {
  for (card& each : w.cards) {
    if (each.name == name) return each;
  }
  misuse("no device is called ", name);
}

std::size_t known_call(std::string_view name) {
  const std::size_t index = call_index(name);
  if (index == call_names.size()) misuse("not a call that can fail: ", name);
  return index;
}

void plan_failure(world& w, std::size_t index, std::uint64_t nth, int error) {
  if (nth == 0 || error <= 0) misuse("calls count from 1, and an errno value is positive");
  w.fail_call(index, nth, error);
}

}  // namespace

std::string_view to_string(rule broken) {
  static constexpr auto names = std::to_array<std::string_view>({"send_queue_overrun",
                                                                 "receive_queue_overrun",
                                                                 "completion_queue_overrun",
                                                                 "no_receive",
                                                                 "receive_too_small",
                                                                 "bad_local_key",
                                                                 "bad_remote_key",
                                                                 "bad_window",
                                                                 "bad_request",
                                                                 "message_too_large",
                                                                 "read_depth",
                                                                 "client_sends_first",
                                                                 "buffer_changed",
                                                                 "region_in_use",
                                                                 "wrong_state",
                                                                 "bad_attributes",
                                                                 "path_mismatch",
                                                                 "destruction_order",
                                                                 "unacknowledged_events",
                                                                 "use_after_destroy",
                                                                 "blocks_for_ever",
                                                                 "tcp_port_taken",
                                                                 "leak"});
  static_assert(names.size() == static_cast<std::size_t>(rule::leak) + 1);
  return names.at(static_cast<std::size_t>(broken));
}

fabric::fabric(const fabric_options& options) : world_(std::make_unique<world>(options)) {
  for (const device& each : options.devices) add_card(*world_, each);
  world_lock lock;
  if (lock.get() != nullptr) misuse("only one fabric can be alive at a time");
  lock.set(world_.get());
}

fabric::fabric(const profile& both, std::uint64_t seed)
    : fabric({.seed = seed, .devices = two_devices(both)}) {}

fabric::~fabric() {
  {
    const world_lock lock;
    world_->report_leaks();
  }
  world_lock().set(nullptr);
}

rdmio::clock& fabric::clock() { return *world_; }

duration fabric::elapsed() const {
  const world_lock lock;
  return world_->elapsed();
}

void fabric::run_for(duration span) {
  const world_lock lock;
  world_->run_for(std::clamp(span, duration::zero(), duration::max() / 2 - world_->elapsed()));
}

void fabric::on_hang(std::function<void()> handler) {
  const world_lock lock;
  world_->hang_handler.swap(handler);
}

void fabric::on_violation(std::function<void(const violation&)> handler) {
  const world_lock lock;
  world_->violation_handler.swap(handler);
}

void fabric::allow(rule broken) {
  const world_lock lock;
  world_->allowed.set(static_cast<std::size_t>(broken));
}

void fabric::connect_from(std::string_view device) {
  const world_lock lock;
  world_->preferred_source = device.empty() ? nullptr : &card_named(*world_, device);
}

void fabric::attach_gpus(gpu_memory memory) {
  const world_lock lock;
  world_->gpus = std::move(memory);
}

void fabric::flush_gpu_writes(int gpu) {
  const world_lock lock;
  for (const card& each : world_->cards) land_device_writes(*world_, each, gpu);
}

void fabric::fail_call(std::uint64_t nth, int error) {
  const world_lock lock;
  plan_failure(*world_, world::any_call, nth, error);
}

void fabric::fail_call(std::string_view name, int error, std::uint64_t nth) {
  const world_lock lock;
  plan_failure(*world_, known_call(name), nth, error);
}

std::string_view fabric::failed_call() const {
  const world_lock lock;
  return world_->failed_call();
}

std::uint64_t fabric::calls() const {
  const world_lock lock;
  return world_->calls(world::any_call);
}

std::uint64_t fabric::calls(std::string_view name) const {
  const world_lock lock;
  return world_->calls(known_call(name));
}

void fabric::cut_link(std::string_view device) {
  const world_lock lock;
  set_link(*world_, card_named(*world_, device), false);
}

void fabric::restore_link(std::string_view device) {
  const world_lock lock;
  set_link(*world_, card_named(*world_, device), true);
}

void fabric::port_down(std::string_view device) {
  const world_lock lock;
  set_port(*world_, card_named(*world_, device), false);
}

void fabric::port_up(std::string_view device) {
  const world_lock lock;
  set_port(*world_, card_named(*world_, device), true);
}

void fabric::kill(std::string_view device) {
  const world_lock lock;
  kill_process(*world_, card_named(*world_, device));
}

bool fabric::fail_queue_pair(std::string_view device) {
  const world_lock lock;
  return fail_one_pair(*world_, card_named(*world_, device));
}

void fabric::remove(std::string_view device) {
  const world_lock lock;
  remove_card(*world_, card_named(*world_, device));
}

void fabric::fail_over(std::string_view device) {
  const world_lock lock;
  announce_failover(*world_, card_named(*world_, device));
}

void fabric::reject_as_stale(std::string_view device, unsigned count) {
  const world_lock lock;
  card_named(*world_, device).stale_requests = count;
}

object_counts fabric::live() const {
  const world_lock lock;
  return world_->live();
}

work_counts fabric::work() const {
  const world_lock lock;
  return world_->work;
}

}  // namespace rdmio::sim
