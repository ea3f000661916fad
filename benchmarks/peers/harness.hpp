#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cli/histogram.hpp"

/// What the peers' programs share: their arguments, and timing like that of `rdmio bench`.
namespace peers {

using bytes = std::span<const std::byte>;

/// Both ends get the same.
struct settings {
  /// rpc, latency or rate. Bandwidth is the rate of large messages.
  std::string test;
  /// An IPv4 address with its port, or a path.
  std::string address;
  /// One of the ways in which the program can use its library.
  std::string style;
  std::vector<std::byte> payload;
  std::size_t in_flight = 1;
  double seconds = 0;

  bool is_local() const { return address.starts_with('/'); }
  /// Whether saving a copy is worth a library's bookkeeping.
  bool is_large() const { return payload.size() >= 16384; }
};

// Each program defines these.

extern const std::vector<std::string> tests;
extern const std::vector<std::string> styles;
/// Calls `announce`, then serves until it is killed.
void serve(const settings& given);
/// Connects, and calls `measure`.
void run(const settings& given);

void announce();
/// Ends the program unless `holds`. Any thread may call it.
void require(bool holds, const char* complaint);
void verify_echo(const settings& given, bytes echo);

/// Works until `over`, leaves nothing in flight, and returns how much the server has confirmed.
using workload =
    std::function<std::uint64_t(const std::atomic<bool>& over, rdmio::cli::histogram& round_trips)>;

/// Runs `work` to warm up and again to time it, and prints JSON as `rdmio bench` does.
void measure(const settings& given, const workload& work);

}  // namespace peers
