#pragma once

#include <rdmio/rdmio.hpp>

#include <functional>
#include <string>
#include <vector>

#include "faults/traffic.hpp"
#include "support/checks.hpp"
#include "support/pending.hpp"

namespace rdmio::test {

using namespace std::chrono_literals;

/// What an emulator on a busy host may add to a promised time.
inline constexpr duration slack = 1s;

/// The tests run in the main guest.
enum class guest { main, peer };

/// A driver, with the link between the two guests that is its own.
struct fabric {
  static fabric roce();
  static fabric iwarp();

  std::string driver;
  std::string device;
  std::string link;
  std::string address;
  std::string peer_address;
};

void PrintTo(const fabric& printed, std::ostream* out);  // NOLINT(readability-identifier-naming)

/// A shell command that agent.sh runs in one of the guests.
class job {
 public:
  job(guest where, const std::string& command);

  std::string output() const;
  /// The rest of the line that starts with `word`, if there is one yet.
  std::optional<std::string> line(const std::string& word) const;
  /// The same for a line in which fault_peer gives a result.
  std::optional<result<void>> outcome(const std::string& word) const;

 private:
  std::string stem_;
};

/// The loop runs whenever one of these functions waits. They throw if they cannot do their job.
class fault_test : public testing::Test {
 protected:
  /// A fault_peer that serves until the test ends.
  struct server {
    job process;
    std::string id;
  };

  void TearDown() override;

  void run_for(duration time);
  /// False if `limit` has passed first.
  bool run_until(const std::function<bool()>& done, duration limit = patience);
  template <operation Operation>
  auto finish(Operation work) {
    return loop_.run(std::move(work).timeout(2 * patience));
  }

  /// Waits for the job to succeed.
  void finish(const job& started);
  void shell(guest where, const std::string& command) { finish(job(where, command)); }
  /// Runs `undo` in `undo_changes`, or when the test ends.
  void change(guest where, const std::string& command, const std::string& undo);
  void undo_changes();
  /// A command for `tc`.
  static std::string set_loss(const fabric& lossy, const std::string& share);
  /// Silently drops all of the links' packets, as a `change`.
  void cut(const std::vector<fabric>& links);

  static std::string peer_program(const std::string& options = {});
  server serve(guest where, const std::vector<std::string>& urls, const std::string& options = {});
  /// Each call gives another port, so that no test meets the remains of an earlier one.
  static std::string new_port();

  /// The server reports the connection's end under `name`.
  connection open(const std::string& url, const std::string& name = {});
  /// Sizes around each MTU and buffer size.
  result<void> exchange_all_sizes(connection& peer);
  /// Sends and checks echoes at a gentle pace, and yields what stopped the sends and the receives.
  task<std::vector<result<void>>> keep_busy(connection& peer);

  loop loop_{{.wait = wait_mode::sleep}};

 private:
  using commands = std::vector<std::pair<guest, std::string>>;

  void run_all(const commands& all);

  commands undo_;
  commands server_kills_;
};

class fabric_test : public fault_test, public testing::WithParamInterface<fabric> {};

/// For time limits, since GoogleTest cannot print a duration.
inline double seconds(duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace rdmio::test

#define RDMIO_FABRIC_SUITE(name)                                                     \
  INSTANTIATE_TEST_SUITE_P(, name, testing::Values(fabric::roce(), fabric::iwarp()), \
                           testing::PrintToStringParamName())
