#include "sim/world.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>

#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

constinit std::mutex the_mutex;
constinit std::atomic<std::uint64_t> worlds_made = 0;
constinit world* the_world = nullptr;
constinit thread_local bool holds_the_mutex = false;

constexpr std::uint32_t largest_number = 0xffffff;
constexpr std::size_t retired_objects_kept = 4096;
// Far from zero, which programs take to mean "never".
constexpr time_point start_of_time{1h};

void print_and_abort(const violation& found) {
  std::fputs(("rdmio::sim: " + found.message + "\n").c_str(), stderr);
  std::abort();
}

}  // namespace

world_lock::world_lock() : lock_(the_mutex) { holds_the_mutex = true; }

world_lock::~world_lock() {
  holds_the_mutex = false;
  if (the_world == nullptr || the_world->unreported_.empty()) return;
  const auto found = std::exchange(the_world->unreported_, {});
  const auto handler = the_world->violation_handler;
  lock_.unlock();
  for (const violation& each : found) handler ? handler(each) : print_and_abort(each);
}

bool world_lock::is_held() noexcept { return holds_the_mutex; }
world* world_lock::get() const { return the_world; }
void world_lock::set(world* current) { the_world = current; }

world::world(const fabric_options& options)
    : serial(++worlds_made),
      seed_(options.seed),
      random_state_(options.seed),
      locked_limit_(options.locked_memory_limit) {
  // Whether the program outruns the card or the card outruns the program differs by seed.
  constexpr std::array<duration, 3> paces = {100ns, 600ns, 4us};
  longest_tick_ = paces[below(paces.size())];
  for (const device& each : options.devices) timing_ = timing_ ? timing_ : each.profile.timing;
  last_number_ = 16 + static_cast<std::uint32_t>(below(1000));
}

// SplitMix64. The standard distributions would give other runs with another standard library.
std::uint64_t world::random() {
  std::uint64_t mixed = random_state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

duration world::card_delay() { return timing_ ? 300ns : 100ns + up_to(one_in(16) ? 20us : 1us); }

time_point world::now() {
  const world_lock lock;
  tick();
  return start_of_time + elapsed_;
}

duration world::idle_until(time_point deadline) {
  std::function<void()> handler;
  {
    const world_lock lock;
    const bool has_timer = deadline != time_point::max();
    const duration left = std::max(deadline, start_of_time + elapsed_) - start_of_time - elapsed_;
    const bool has_news = announced_ || run_next(left);
    announced_ = false;
    if (has_news) return {};
    if (has_timer) {
      elapsed_ += left;
      quiet_calls_ = 0;
      return {};
    }
    handler = hang_handler;
  }
  if (!handler) return duration::max();
  handler();
  return {};
}

void world::after(duration delay, std::function<void()> step) {
  schedule({elapsed_ + delay, timers_made_++, 0, 0, std::move(step)});
}

void world::after(duration delay, const object& owner, std::function<void()> step) {
  schedule({elapsed_ + delay, timers_made_++, owner.number, owner.epoch, std::move(step)});
}

void world::schedule(timer planned) {
  timers_.push_back(std::move(planned));
  std::ranges::push_heap(timers_, std::greater<>());
}

bool world::cancelled(const timer& planned) const {
  if (planned.owner == 0) return false;
  const auto owner = objects_.find(planned.owner);
  return owner == objects_.end() || owner->second->epoch != planned.epoch;
}

void world::tick() {
  // Calls take longer while nothing happens, so that polling gets through a timeout of seconds.
  const duration impatience = std::min<duration>(duration(quiet_calls_++), 50us);
  run_for((timing_ ? timing_->call : 1ns + up_to(longest_tick_)) + impatience);
}

void world::run_for(duration span) {
  const duration end = elapsed_ + span;
  while (run_next(end - elapsed_)) {
  }
  elapsed_ = end;
}

bool world::run_next(duration limit) {
  while (!timers_.empty() && timers_.front().due - elapsed_ <= limit) {
    std::ranges::pop_heap(timers_, std::greater<>());
    const timer next = std::move(timers_.back());
    timers_.pop_back();
    if (cancelled(next)) continue;
    elapsed_ = next.due;
    quiet_calls_ = 0;
    next.step();
    return true;
  }
  return false;
}

void world::set_ready(ready_flag& flag, bool ready) {
  flag.set(ready);
  if (ready) announce();
}

object& world::adopt(std::unique_ptr<object> created, object_kind kind, card* home) {
  do {
    last_number_ = last_number_ % largest_number + 1;
  } while (objects_.contains(last_number_));
  created->kind = kind;
  created->number = last_number_;
  created->home = home;
  return *objects_.emplace(last_number_, std::move(created)).first->second;
}

void world::retire(object& subject) {
  subject.alive = false;
  locked_bytes_ -= std::exchange(subject.locked_bytes, 0);
  retired_.push_back(std::move(objects_.extract(subject.number).mapped()));
  if (retired_.size() > retired_objects_kept) retired_.pop_front();
}

int world::lock_memory(object& owner, std::size_t bytes) {
  if (locked_limit_ == 0) return EPERM;
  const std::size_t charge = (bytes + page_size() - 1) / page_size() * page_size();
  const std::size_t others = locked_bytes_ - owner.locked_bytes;
  if (charge > locked_limit_ - others) return ENOMEM;
  owner.locked_bytes = charge;
  locked_bytes_ = others + charge;
  return 0;
}

object_counts world::live() const {
  using c = object_counts;
  static constexpr std::array by_kind = {
      &c::contexts,       &c::protection_domains,    &c::memory_regions,
      &c::memory_windows, &c::completion_channels,   &c::completion_queues,
      &c::queue_pairs,    &c::shared_receive_queues, &c::event_channels,
      &c::connection_ids, &c::connection_events};
  object_counts counts{.locked_bytes = locked_bytes_};
  for (const auto& [number, each] : objects_) {
    if (!each->internal) ++(counts.*by_kind[static_cast<std::size_t>(each->kind)]);
  }
  return counts;
}

int world::count(call made) {
  ++calls_[made.index];
  ++calls_[any_call];
  const auto due = std::ranges::find_if(planned_failures_, [&](const planned_failure& plan) {
    return (plan.index == made.index || plan.index == any_call) &&
           plan.at_count == calls_[plan.index];
  });
  if (due == planned_failures_.end()) return 0;
  const int error = due->error;
  planned_failures_.erase(due);
  failed_call_ = made.name;
  return error;
}

void world::fail_call(std::size_t index, std::uint64_t nth, int error) {
  planned_failures_.push_back({index, calls_[index] + nth, error});
}

void world::violate(rule broken, const std::string& detail) {
  if (allowed[static_cast<std::size_t>(broken)]) return;
  unreported_.push_back({broken, std::string(to_string(broken)) + ": " + detail + " (seed " +
                                     std::to_string(seed_) + ")"});
}

void world::violate(rule broken, const object& subject, std::string_view detail) {
  const bool is_trial = subject.kind == object_kind::queue_pair &&
                        static_cast<const queue_pair&>(subject).is_loopback();
  if (is_trial && (broken == rule::bad_local_key || broken == rule::bad_remote_key ||
                   broken == rule::bad_request))
    return;
  violate(broken, describe(subject).append(": ").append(detail));
}

void world::report_leaks() {
  std::map<object_kind, int> leaked;
  for (const auto& [number, each] : objects_) {
    if (!each->internal) ++leaked[each->kind];
  }
  if (leaked.empty()) return;
  std::string list;
  for (const auto& [kind, count] : leaked) {
    list += (list.empty() ? "" : ", ") + std::to_string(count) + " " + to_string(kind);
    if (count > 1) list += 's';
  }
  violate(rule::leak, "still alive when the fabric was destroyed: " + list);
}

const char* to_string(object_kind kind) {
  static constexpr std::array names = {"device context", "protection domain",    "memory region",
                                       "memory window",  "completion channel",   "completion queue",
                                       "queue pair",     "shared receive queue", "event channel",
                                       "connection id",  "connection event"};
  return names[static_cast<std::size_t>(kind)];
}

std::string describe(const object& subject) {
  std::string text = to_string(subject.kind) + (" " + std::to_string(subject.number));
  if (subject.home != nullptr) text.append(" on ").append(subject.home->name);
  return text;
}

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

}  // namespace rdmio::sim
