#pragma once

#include <array>
#include <bitset>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "sim/calls.hpp"
#include "sim/object.hpp"
#include "sim/ready_flag.hpp"

namespace rdmio::sim {

using namespace std::chrono_literals;

struct connection_id;

/// Everything behind a `fabric`: chance, time, the objects, and what went wrong.
/// Reach it through a `world_lock`. The two members of `rdmio::clock` take that themselves.
class world final : public rdmio::clock {
 public:
  explicit world(const fabric_options& options);

  // Chance.
  std::uint64_t random();
  std::uint64_t below(std::uint64_t limit) { return random() % limit; }
  bool one_in(std::uint64_t cases) { return below(cases) == 0; }
  duration up_to(duration limit) { return duration(below(limit.count() + 1)); }
  /// How long one step of a card takes: mostly about a microsecond, now and then far longer.
  duration card_delay();

  // Time.
  time_point now() override;
  duration idle_until(time_point deadline) override;
  duration elapsed() const { return elapsed_; }
  void after(duration delay, std::function<void()> step);
  /// Dropped if `owner` is destroyed, or changes its epoch, first.
  void after(duration delay, const object& owner, std::function<void()> step);
  /// Lets the time of one call pass.
  void tick();
  void run_for(duration span);
  /// Jumps to the next step and takes it, unless there is none within `limit`.
  bool run_next(duration limit = duration::max());
  /// The program has something to fetch, so an idle loop must look again before time jumps.
  void announce() { announced_ = true; }
  void set_ready(ready_flag& flag, bool ready);

  // Objects.
  template <class T>
  T& create(card* home) {
    return static_cast<T&>(adopt(std::make_unique<T>(), T::tag, home));
  }
  template <class T>
  T* find(std::uint32_t number) const {
    const auto found = objects_.find(number);
    if (found == objects_.end() || found->second->kind != T::tag) return nullptr;
    return static_cast<T*>(found->second.get());
  }
  template <class T>
  std::vector<T*> all() const {
    std::vector<T*> found;
    for (const auto& [number, candidate] : objects_) {
      if (candidate->kind == T::tag) found.push_back(static_cast<T*>(candidate.get()));
    }
    return found;
  }
  /// Ends an object's life. Its memory stays for a while, so that a late use can be named.
  void retire(object& subject);
  /// Charges `owner` for locked memory, in place of its earlier charge. Returns an errno value.
  int lock_memory(object& owner, std::size_t bytes);
  object_counts live() const;

  // Faults and violations.
  /// Counts a call, and returns the errno value that it is to fail with, or zero.
  int count(call made);
  void fail_call(std::size_t index, std::uint64_t nth, int error);
  std::uint64_t calls(std::size_t index) const { return calls_[index]; }
  std::string_view failed_call() const { return failed_call_; }
  void violate(rule broken, const std::string& detail);
  void violate(rule broken, const object& subject, std::string_view detail);
  void report_leaks();

  /// As an index of a call, stands for all of them.
  static constexpr std::size_t any_call = call_names.size();

  /// Which of the process's fabrics this is.
  const std::uint64_t serial;
  std::vector<card> cards;
  card* preferred_source = nullptr;
  std::unordered_multimap<std::uint16_t, connection_id*> bound_ports;
  std::unordered_map<const card*, duration> wire_free_at;
  gpu_memory gpus;
  /// Those that have been posted and have yet to land, by card and GPU.
  std::map<std::pair<const card*, int>, std::vector<std::pair<std::byte*, std::vector<std::byte>>>>
      device_writes;
  work_counts work;
  std::bitset<static_cast<std::size_t>(rule::leak) + 1> allowed;
  std::function<void(const violation&)> violation_handler;
  std::function<void()> hang_handler;

 private:
  friend class world_lock;

  struct timer {
    duration due;
    std::uint64_t order;
    std::uint32_t owner;
    std::uint32_t epoch;
    std::function<void()> step;

    bool operator>(const timer& other) const {
      return due != other.due ? due > other.due : order > other.order;
    }
  };
  struct planned_failure {
    std::size_t index;
    std::uint64_t at_count;
    int error;
  };

  object& adopt(std::unique_ptr<object> created, object_kind kind, card* home);
  void schedule(timer planned);
  bool cancelled(const timer& planned) const;

  std::uint64_t seed_;
  std::uint64_t random_state_;
  duration longest_tick_;
  /// Of the first card that has one.
  std::optional<timing> timing_;
  duration elapsed_ = {};
  std::uint64_t quiet_calls_ = 0;
  bool announced_ = false;
  std::vector<timer> timers_;  ///< a heap
  std::uint64_t timers_made_ = 0;

  std::unordered_map<std::uint32_t, std::unique_ptr<object>> objects_;
  std::deque<std::unique_ptr<object>> retired_;
  std::uint32_t last_number_;
  std::size_t locked_limit_;
  std::size_t locked_bytes_ = 0;

  std::array<std::uint64_t, any_call + 1> calls_ = {};
  std::vector<planned_failure> planned_failures_;
  std::string_view failed_call_;
  std::vector<violation> unreported_;
};

/// Holds the simulator's one mutex. Violations are reported once it is released, so that their
/// handler may use the fabric.
class world_lock {
 public:
  world_lock();
  world_lock(const world_lock&) = delete;
  world_lock& operator=(const world_lock&) = delete;
  ~world_lock();

  /// Whether this thread is inside the simulator, for tests that fail the library's allocations.
  static bool is_held() noexcept;

  /// Null while no fabric is alive.
  world* get() const;
  void set(world* current);

 private:
  std::unique_lock<std::mutex> lock_;
};

std::size_t page_size();

}  // namespace rdmio::sim
