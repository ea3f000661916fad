#pragma once

#include <deque>
#include <optional>

#include "sim/world.hpp"

namespace rdmio::sim {

struct device_context : object, ibv_context {
  static constexpr object_kind tag = object_kind::context;

  struct queued_event {
    ibv_async_event event;
    object* subject;  ///< null for an event of the port or the device
  };
  std::deque<queued_event> events;
  ready_flag ready;
};

inline device_context& context_of(ibv_context* context) {
  return *static_cast<device_context*>(context);
}

/// The context that all connection ids on a card share. Null if there is no descriptor left.
device_context* shared_context(world& w, card& home);

/// Queues an asynchronous event about a queue pair, completion queue or shared receive queue.
void raise_event(world& w, ibv_context* context, object& subject, ibv_event_type type);
/// Queues an event of the port or the device on each of its contexts.
void raise_event(world& w, const card& home, ibv_event_type type, int port = 1);
/// Drops the events about `subject` that were not fetched.
void forget_events(world& w, ibv_context* context, const object& subject);

/// Nothing for a hole in the table, or an index beyond it.
std::optional<ibv_gid_entry> gid_at(const card& home, std::uint32_t index);
/// The entry that the connection manager uses.
std::uint8_t default_gid_index(const card& home);
/// The card that a path leads to, if any.
card* card_at(world& w, const card& from, const ibv_ah_attr& path);

ibv_mtu active_mtu(const card& home);
inline std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

}  // namespace rdmio::sim
