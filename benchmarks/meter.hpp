#pragma once

#include <rdmio/sim.hpp>

#include <cstdint>

/// Has callgrind count what the program does outside the simulator.
///
/// The card finishes all its work before each poll, so a spinning loop never waits and no idle turn
/// is counted. The process's clock is replaced by one that a poll advances by a microsecond: on the
/// real one, callgrind's slowness would make the loop do its periodic work on every turn.
///
/// scripts/compare leaves out the instructions of everything in this namespace.
namespace meter {

struct reading {
  std::uint64_t polls = 0;
  std::uint64_t empty_polls = 0;
  std::uint64_t allocations = 0;
};

/// Make it before anything else uses the fabric's only device, and keep it until they are done.
class attachment {
 public:
  explicit attachment(rdmio::sim::fabric& fabric);
  attachment(const attachment&) = delete;
  ~attachment();
};

void start();
reading stop();

}  // namespace meter
