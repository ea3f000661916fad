#include "connection/opening/route_race.hpp"

#include <rdmio/event.hpp>

#include <algorithm>
#include <list>

#include "base/text.hpp"
#include "loop/background_task.hpp"

namespace rdmio::detail {
namespace {

/// Each takes a descriptor, and a queue pair if its address answers.
constexpr std::size_t most_at_once = 64;
/// The number that run at once doubles so often in the time of a head start.
constexpr int waves_per_head_start = 6;
constexpr std::size_t most_causes_named = 4;

struct attempt {
  attempt(loop_core& owner, const route& tried, const event& wake)
      : loop(owner), offer(tried), changed(wake) {}

  bool is_running() const noexcept { return !outcome; }
  bool has_opened() const noexcept { return outcome && *outcome; }

  void ended() noexcept {
    outcome = work.take();
    took = loop.now() - began;
    changed.set();
  }

  void give_up() {
    work.stop();
    const auto waited = std::chrono::ceil<std::chrono::milliseconds>(loop.now() - began);
    outcome =
        failure(errc::timed_out,
                printable(offer.text) + " did not answer within " + format_duration(waited) +
                    (offer.kind == transport_kind::rdma ? " (are both cards on one fabric?)" : ""));
  }

  loop_core& loop;
  const route& offer;
  event changed;
  time_point began = loop.now();
  duration took{};
  std::optional<result<dialled_link>> outcome;
  background_task<dialled_link> work;
};

class route_race {
 public:
  route_race(loop_core& owner, std::span<const candidate> best_first, const route_prover& prove,
             duration head_start)
      : loop_(owner),
        untried_(best_first),
        prove_(prove),
        head_start_(head_start),
        next_wave_(owner.now() + head_start) {}

  task<result<dialled_link>> run(time_point deadline) {
    for (;;) {
      changed_.reset();
      const time_point now = loop_.now();
      const auto best = std::ranges::find_if(attempts_, &attempt::has_opened);
      time_point until = deadline;
      if (best != attempts_.end()) {
        until = std::min(until, hope_for_better(*best));
        if (now >= until) co_return std::move(*best->outcome);
      } else {
        if (now >= deadline || !start_more(now)) co_return failure(give_up());
        if (!untried_.empty()) until = std::min(until, next_wave_);
      }
      static_cast<void>(co_await changed_.wait().timeout(until - now));
      // Fails if it was the caller who gave up.
      const auto going = co_await loop_.yield();
      if (!going) co_return failure(going.error());
    }
  }

 private:
  /// Until when those before `best` may be only a little slower than it.
  time_point hope_for_better(const attempt& best) const noexcept {
    time_point until;
    for (auto each = attempts_.begin(); &*each != &best; ++each) {
      if (each->is_running()) until = each->began + std::max(head_start_ / 3, 4 * best.took);
    }
    return until;
  }

  /// Returns whether any is running.
  bool start_more(time_point now) {
    if (now >= next_wave_ && !untried_.empty()) {
      if (width_ == most_at_once) make_room(now);
      width_ = std::min(2 * width_, most_at_once);
      next_wave_ = now + head_start_ / waves_per_head_start;
    }
    auto running = static_cast<std::size_t>(std::ranges::count_if(attempts_, &attempt::is_running));
    for (; running < width_ && !untried_.empty(); ++running) {
      const candidate& next = untried_.front();
      untried_ = untried_.subspan(1);
      attempt& added = attempts_.emplace_back(loop_, *next.offer, changed_);
      if (!added.work.start(
              loop_, [&] { return prove_(next); }, continuation::to<&attempt::ended>(&added)))
        throw std::bad_alloc();
    }
    return running > 0;
  }

  /// The best stays, in case it is the server that is slow.
  void make_room(time_point now) {
    for (auto each = std::next(attempts_.begin()); each != attempts_.end(); ++each) {
      if (each->is_running() && now - each->began >= head_start_) each->give_up();
    }
  }

  /// The first may be a card on another fabric, and a later one that which should have worked.
  error give_up() {
    std::vector<error> causes;
    for (attempt& each : attempts_) {
      if (each.is_running()) each.give_up();
      const error& cause = each.outcome->error();
      if (causes.size() == most_causes_named) break;
      if (std::ranges::count(causes, cause.message(), &error::message) == 0)
        causes.push_back(cause);
    }
    if (causes.empty()) return {errc::timed_out, "no time was left to try it"};
    std::string words;
    for (const error& cause : causes) words += (words.empty() ? "" : ", and ") + cause.message();
    return {causes.front().kind(), words};
  }

  loop_core& loop_;
  std::span<const candidate> untried_;
  const route_prover& prove_;
  duration head_start_;
  time_point next_wave_;
  std::size_t width_ = 1;
  event changed_;
  std::list<attempt> attempts_;
};

}  // namespace

task<result<dialled_link>> race_routes(loop_core& owner, std::span<const candidate> best_first,
                                       route_prover prove, duration head_start, duration time) {
  route_race race(owner, best_first, prove, head_start);
  co_return co_await race.run(later(owner.now(), time));
}

}  // namespace rdmio::detail
