#include "connection/failover/silence_watch.hpp"

#include "base/text.hpp"
#include "connection/connection_context.hpp"

namespace rdmio::detail {
namespace {

/// Two looks may pass before a question is out. With three more, a cut is found within 750 ms.
constexpr duration look_interval = std::chrono::milliseconds(150);
constexpr int first_silent_looks = 3;
constexpr int ever_most_silent_looks = 1 << 16;

}  // namespace

silence_watch::silence_watch(connection_context& owner) noexcept
    : context_(owner), most_silent_looks_(first_silent_looks) {
  look_later();
}

void silence_watch::be_more_patient() noexcept {
  most_silent_looks_ = std::min(2 * most_silent_looks_, ever_most_silent_looks);
}

void silence_watch::look_later() noexcept {
  // On a grid, so that many connections share one wake-up.
  const auto steps =
      (context_.loop()->now().time_since_epoch() + look_interval / 2) / look_interval;
  timer_.start(*context_.loop(), time_point((steps + 1) * look_interval),
               continuation::to<&silence_watch::look>(this));
}

void silence_watch::look() noexcept {
  if (!context_.is_open()) return;
  look_later();
  const bool silent = !context_.route().suspended() &&
                      context_.route().newest().is_silent(context_.waits_for_peer());
  silent_looks_ = silent ? silent_looks_ + 1 : 0;
  if (silent_looks_ < most_silent_looks_) return;
  const duration waited = std::exchange(silent_looks_, 0) * look_interval;
  context_.replace_path(worded(
      errc::peer_lost,
      [waited] { return "its path has been silent for " + format_duration(waited); }, ETIMEDOUT));
}

}  // namespace rdmio::detail
