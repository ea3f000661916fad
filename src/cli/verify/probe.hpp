#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/loop.hpp>

#include <string>

#include "cli/verify/order.hpp"
#include "cli/verify/report.hpp"
#include "cli/verify/test_memory.hpp"

// What the checks work with. A check ends at its first failure, which `result::value` throws.
// A task that a check spawns must not throw, since the check may end without joining it.

namespace rdmio::cli {

/// One run of `verify`.
struct verification {
  std::uint64_t new_seed() noexcept { return ++last_seed; }
  /// The most memory that both ends can be expected to register at once, up to `--size`.
  std::size_t pinnable_size() const;
  /// With `auto://`, each connection chooses anew. Throws unless it is what the first one took.
  void require_same_path(const transport_info& path) const;

  loop& owner;
  verify_report& report;
  /// What the check is doing, to go before the cause if it fails.
  std::string step = {};
  std::uint64_t last_seed = 0;
};

void require(bool condition, std::string_view otherwise);
/// Throws unless `outcome` is a failure of that kind.
void require_failure(const result<void>& outcome, errc kind);

/// A connection to the server, with the same amount and kind of memory at each end.
struct probe {
  static task<probe> open(verification& run, std::size_t size, bool in_buffer);

  /// Sends the order, and waits for its answer.
  task<> ask(order asked);
  /// The two halves of that.
  task<> post(order asked);
  task<> answer();

  task<remote_window> expose_there(std::size_t offset, std::size_t size);
  /// One message of that size each way, from the start of the memory.
  task<> exchange(std::size_t size);
  /// Closes in good order, and concludes that the check has passed.
  task<conclusion> pass(std::string text);

  verification& run;
  connection peer;
  test_memory local;
  /// The text of the last answer.
  std::string said = {};
};

}  // namespace rdmio::cli
