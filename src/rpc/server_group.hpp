#pragma once

#include <rdmio/event.hpp>

#include <atomic>
#include <vector>

namespace rdmio::detail {

class rpc_server;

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
    const busy_scope in_case_nothing_runs(*this);
    draining.set();
  }

  event draining;
  /// The drain's time is up.
  event overdue;
  event drained;
  std::atomic<std::size_t> clients = 0;
  /// Fixed once the server has been made.
  std::vector<const rpc_server*> members;

 private:
  std::atomic<std::size_t> busy_ = 0;
};

}  // namespace rdmio::detail
