#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include <rdmio/sim.hpp>
#include "sim/address.hpp"

namespace rdmio::sim {

struct device_context;

/// The bit of a partition key that a limited member lacks.
inline constexpr std::uint16_t full_member = 0x8000;

struct card : ibv_device {
  sim::profile profile;
  ip_address address;
  std::vector<ip_address> more_addresses;
  std::vector<std::uint16_t> pkeys = {0xffff};
  std::uint16_t index = 0;
  unsigned stale_requests = 0;  ///< still to be rejected
  bool beside_tcp = false;      ///< iWARP, on addresses that the real host has too
  bool cut = false;
  bool port_down = false;
  bool removed = false;
  device_context* shared_context = nullptr;  ///< the connection manager's, opened on first use

  bool has(const ip_address& wanted) const {
    return address == wanted || std::ranges::count(more_addresses, wanted) > 0;
  }
  bool iwarp() const { return profile.link == link_type::iwarp; }
  bool online() const { return !cut && !port_down && !removed; }
  std::uint16_t lid() const { return profile.link == link_type::infiniband ? index + 1 : 0; }
};

enum class object_kind {
  context,
  protection_domain,
  memory_region,
  memory_window,
  completion_channel,
  completion_queue,
  queue_pair,
  shared_receive_queue,
  event_channel,
  connection_id,
  connection_event,
};

/// What everything that a program creates has in common. Each kind also derives from the C
/// structure that the program sees.
struct object {
  virtual ~object() = default;

  object_kind kind = {};
  /// 24 bits, unique among live objects. It is a queue pair's number and the top of a memory key.
  std::uint32_t number = 0;
  card* home = nullptr;
  std::uint32_t epoch = 0;  ///< raising it cancels the object's timers
  int users = 0;            ///< objects that have to be destroyed first
  int unacknowledged = 0;   ///< fetched asynchronous or connection events
  std::size_t locked_bytes = 0;
  bool alive = true;
  bool internal = false;  ///< not the program's to destroy
  bool destroy_failed = false;
};

const char* to_string(object_kind kind);
/// Such as "queue pair 71 on sim0".
std::string describe(const object& subject);

}  // namespace rdmio::sim
