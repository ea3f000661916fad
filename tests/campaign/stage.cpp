#include "campaign/stage.hpp"

#include <poll.h>

#include <cstdarg>
#include <cstdio>
#include <iomanip>
#include <iostream>

namespace rdmio::campaign {

sim::profile card_for(std::uint64_t seed) {
  using sim::profile;
  // Their number is prime, so that each meets whatever else goes by the seed.
  static constexpr std::array profiles{
      &profile::connectx, &profile::iwarp,      &profile::minimal, &profile::connectx_vf,
      &profile::connectx, &profile::broadcom,   &profile::iwarp,   &profile::e810_roce,
      &profile::connectx, &profile::e810_iwarp, &profile::mana};
  return profiles[seed % profiles.size()]();
}

stage::stage(const sim::fabric_options& cards, loop_options options, std::size_t loop_count,
             bool tracing)
    : tracing_(tracing), fabric_(cards) {
  fabric_.on_violation([this](const sim::violation& found) {
    if (found.rule == sim::rule::bad_remote_key && excuses_trespass && excuses_trespass()) return;
    fail(found.message);
  });
  options.worker_threads = 0;
  for (std::size_t index = 0; index < loop_count; ++index) {
    options.clock = &clocks_[index];
    loops_[index].emplace(options);
  }
  // So that its `run()` returns only when it is stopped.
  if (loops_[1]) loops_[1]->sleep(24h).then([](const result<>&) {});
}

void stage::run_for(duration span) { loops_[0]->run(loops_[0]->sleep(span)).value(); }

bool stage::run_until(const std::function<bool()>& reached, duration limit) {
  const duration end = now() + limit;
  for (duration step = 100us; !reached() && !problem_; step *= 2) {
    if (now() >= end) return false;
    run_for(std::min(step, end - now()));
  }
  return true;
}

void stage::pause_second_loop(duration span) {
  if (!loops_[1] || std::exchange(paused_, true)) return;
  trace("loop 1 pauses for %ld us", span / 1us);
  paused_time_ += span;
  loops_[0]->sleep(span).then([this](const result<>&) { paused_ = false; });
}

void stage::end_loops() {
  ending_ = true;
  for (auto& each : loops_) each.reset();
}

duration stage::turn_clock::idle_until(time_point deadline) {
  if (owner_.ending_) return owner_.fabric_.clock().idle_until(deadline);
  (owner_.*idle_)(deadline);
  return {};
}

void stage::first_loop_idle(time_point deadline) {
  if (!loops_[1] || paused_) return pass_time(deadline);
  first_deadline_ = deadline;
  loops_[1]->run();
}

void stage::second_loop_idle(time_point deadline) {
  loops_[1]->stop();
  pollfd first{.fd = loops_[0]->fd(), .events = POLLIN, .revents = 0};
  if (::poll(&first, 1, 0) == 0) pass_time(std::min(deadline, first_deadline_));
}

void stage::pass_time(time_point deadline) {
  const duration before = now();
  fabric_.clock().idle_until(deadline);
  if (now() - before > 1ms && !paused_ && on_quiet) on_quiet();
}

void stage::trace(const char* format, ...) const {
  if (!tracing_) return;
  std::cout << std::setw(14) << now().count() << " ns  ";
  va_list arguments;
  va_start(arguments, format);
  std::vprintf(format, arguments);
  va_end(arguments);
  std::puts("");
  std::fflush(stdout);
}

void stage::fail(const std::string& what) {
  if (problem_) return;
  trace("FAILED: %s", what.c_str());
  problem_ = what;
}

}  // namespace rdmio::campaign
