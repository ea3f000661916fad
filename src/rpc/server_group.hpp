#pragma once

#include <rdmio/event.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/fork.hpp"
#include "rpc/method_counters.hpp"

namespace rdmio::detail {

/// What the loops of one server share. Any of their threads may use it.
class server_group {
 public:
  /// Keeps a drain from ending.
  class busy_scope {
   public:
    explicit busy_scope(server_group& group) noexcept : group_(group) { ++group.busy_; }
    busy_scope(const busy_scope&) = delete;
    ~busy_scope() {
      if (--group_.busy_ == 0 && group_.draining.is_set()) group_.drained.set();
    }

   private:
    server_group& group_;
  };

  void begin_drain() noexcept {
    draining.set();
    if (busy_ == 0) drained.set();
  }

  /// For one loop's method. They are here so that they outlast that loop.
  method_counters& add_counters(std::string_view method) {
    const std::scoped_lock lock(mutex_);
    return counters_.emplace(std::piecewise_construct, std::tuple(method), std::tuple())->second;
  }

  std::vector<method_stats> stats() {
    const std::scoped_lock lock(mutex_);
    std::vector<method_stats> all;
    for (const auto& [name, counted] : counters_) {
      if (all.empty() || all.back().name != name) all.emplace_back().name = name;
      counted.add_to(all.back());
    }
    return all;
  }

  fork_mark made;
  event draining;
  /// The drain's time is up.
  event overdue;
  event drained;
  std::atomic<std::size_t> clients = 0;
  /// Whether the drain has cut off a client that was owed an answer.
  std::atomic<bool> dropped_answers = false;

 private:
  std::atomic<std::size_t> busy_ = 0;
  std::mutex mutex_;
  std::multimap<std::string, method_counters> counters_;
};

}  // namespace rdmio::detail
