#pragma once

#include <deque>

#include "sim/world.hpp"

namespace rdmio::sim {

struct completion_queue;

struct completion_channel : object, ibv_comp_channel {
  static constexpr object_kind tag = object_kind::completion_channel;

  std::deque<completion_queue*> events;
  ready_flag ready;
};

struct completion {
  ibv_wc wc;
  /// The queue slots that polling it frees.
  std::uint32_t send_slots = 0;
  std::uint32_t receive_queue = 0;  ///< the number of a queue pair or a shared queue, or zero
  /// Where a short message has landed, in bytes that others may change.
  const std::byte* placed_late = nullptr;
};

struct completion_queue : object, ibv_cq {
  static constexpr object_kind tag = object_kind::completion_queue;
  enum class arming { none, solicited_events, any };

  std::deque<completion> entries;
  arming armed = arming::none;
  bool overrun = false;
  std::int64_t unacknowledged_notices = 0;
};

inline completion_queue& queue_of(ibv_cq* cq) { return *static_cast<completion_queue*>(cq); }

/// A work completion whose fields are all noise, except those that always hold.
ibv_wc scrambled_completion(world& w, std::uint64_t wr_id, ibv_wc_status status,
                            std::uint32_t qp_num);
void add_completion(world& w, completion_queue& queue, const completion& entry, bool solicited);
void purge_completions(world& w, completion_queue& queue, std::uint32_t qp_num);

int poll_completions(ibv_cq* cq, int capacity, ibv_wc* completions);
int arm_completions(ibv_cq* cq, int solicited_only);

}  // namespace rdmio::sim
