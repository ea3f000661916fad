#pragma once

#include <rdmio/loop.hpp>

#include <chrono>
#include <stdexcept>
#include <string>

#include "support/checks.hpp"
#include "support/pending.hpp"

namespace rdmio::test {

using namespace std::chrono_literals;

/// A loop on a manual clock, so that times can be compared exactly.
class manual_loop : public testing::Test {
 protected:
  duration elapsed() const { return loop_.now().time_since_epoch(); }

  task<int> value_after(duration delay, int value) {
    const auto slept = co_await loop_.sleep(delay);
    co_return slept ? value : -1;
  }

  /// Adds `letter` to the trace, or '!' if the wait was cancelled.
  task<> note_after(duration delay, char letter) {
    const auto slept = co_await loop_.sleep(delay);
    trace_ += slept ? letter : '!';
  }

  task<> throw_after(duration delay, const char* what) {
    (void)co_await loop_.sleep(delay);
    throw std::runtime_error(what);
  }

  /// What the exception from `call` says, or "" if there is none.
  template <class Call>
  static std::string thrown_by(Call call) {
    try {
      call();
    } catch (const std::exception& thrown) {
      return thrown.what();
    }
    return "";
  }

  std::string trace_;
  manual_clock clock_;
  loop loop_{{.clock = &clock_}};
};

}  // namespace rdmio::test
