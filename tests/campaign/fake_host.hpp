#pragma once

#include <rdmio/sim.hpp>

#include <vector>

namespace rdmio::campaign {

/// While it lives, the host seems to have these cards' addresses, each on an interface of its own
/// in a /24, and no limit on locked memory. No socket can be bound to them.
class fake_host {
 public:
  explicit fake_host(const std::vector<sim::device>& cards);
  fake_host(const fake_host&) = delete;
  ~fake_host();
};

}  // namespace rdmio::campaign
