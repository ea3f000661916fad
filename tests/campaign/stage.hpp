#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/sim.hpp>

#include <array>
#include <functional>
#include <optional>
#include <string>

namespace rdmio::campaign {

using namespace std::chrono_literals;

/// Every profile has its turn.
sim::profile card_for(std::uint64_t seed);

/// A fabric and one or two loops, which take turns on one thread so that a run repeats.
/// It also keeps the first thing that went wrong.
class stage {
 public:
  stage(const sim::fabric_options& cards, loop_options options, std::size_t loop_count,
        bool tracing);
  ~stage() { end_loops(); }

  sim::fabric& fabric() { return fabric_; }
  loop& loop_at(std::size_t index) { return *loops_[index]; }
  std::size_t loop_count() const { return loops_[1] ? 2 : 1; }
  duration now() const { return fabric_.elapsed(); }

  void run_for(duration span);
  /// False if `limit` passes first.
  bool run_until(const std::function<bool()>& reached, duration limit);
  /// The second loop stands still for this long, as a stopped process would.
  void pause_second_loop(duration span);
  /// How much later than promised anything may be, because of the pauses so far.
  duration paused_time() const { return paused_time_; }
  void end_loops();

  /// Called when every loop has slept for a millisecond, which is far longer than a card's steps.
  /// Whatever has not happened by then waits for a timer or for the program.
  std::function<void()> on_quiet;
  /// Whether a card may be given a key that has been taken back.
  std::function<bool()> excuses_trespass;

  [[gnu::format(printf, 2, 3)]] void trace(const char* format, ...) const;
  bool tracing() const { return tracing_; }
  void fail(const std::string& what);
  const std::optional<std::string>& problem() const { return problem_; }

 private:
  /// Hears when its loop has nothing to do.
  class turn_clock final : public clock {
   public:
    turn_clock(stage& owner, void (stage::*idle)(time_point)) : owner_(owner), idle_(idle) {}

    time_point now() override { return owner_.fabric_.clock().now(); }
    duration idle_until(time_point deadline) override;

   private:
    stage& owner_;
    void (stage::*idle_)(time_point);
  };

  void first_loop_idle(time_point deadline);
  void second_loop_idle(time_point deadline);
  void pass_time(time_point deadline);

  std::optional<std::string> problem_;
  bool tracing_;
  bool ending_ = false;
  sim::fabric fabric_;
  std::array<turn_clock, 2> clocks_{turn_clock(*this, &stage::first_loop_idle),
                                    turn_clock(*this, &stage::second_loop_idle)};
  std::array<std::optional<loop>, 2> loops_;
  time_point first_deadline_;
  bool paused_ = false;
  duration paused_time_{};
};

}  // namespace rdmio::campaign
