#pragma once

#include <rdma/rdma_cma.h>

#include <cstdint>
#include <memory>
#include <mutex>

#include "base/fork.hpp"

namespace rdmio::detail {

struct cm_channel_state {
  ~cm_channel_state() {
    if (native == nullptr || made.inherited()) return;
    const fork_guard guard;
    forget_descriptor(native->fd, guard);
    rdma_destroy_event_channel(native);
  }

  fork_mark made;
  rdma_event_channel* native = nullptr;
  // Held while an event is fetched, for librdmacm then uses the id's fields and its queue pair.
  std::mutex fetching;
};

struct cm_id_state {
  ~cm_id_state() {
    if (native == nullptr || made.inherited()) return;
    const fork_guard guard;
    rdma_destroy_id(native);
  }

  fork_mark made;
  rdma_cm_id* native = nullptr;
  std::shared_ptr<cm_channel_state> channel;
  // Guards `channel` and `native->qp` against the queue pair's destructor. Taken before `fetching`.
  std::mutex in_use;
};

/// Keeps every other thread away from an id, including one that fetches its channel's events.
class exclusive_id {
 public:
  explicit exclusive_id(cm_id_state& id) : id_(id.in_use), channel_(id.channel->fetching) {}

 private:
  std::lock_guard<std::mutex> id_;
  std::lock_guard<std::mutex> channel_;
};

// An id's tag lives in its context pointer.
static_assert(sizeof(void*) >= sizeof(std::uint64_t), "rdmio needs a 64-bit platform");
inline void* tag_to_context(std::uint64_t tag) { return reinterpret_cast<void*>(tag); }
inline std::uint64_t tag_of(const rdma_cm_id& id) {
  return reinterpret_cast<std::uintptr_t>(id.context);
}

}  // namespace rdmio::detail
