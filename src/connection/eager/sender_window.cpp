// The part of `sender` that follows the peer's window, has it widened while that is needed, and
// gives it back for the peer's other connections.

#include <algorithm>
#include <bit>

#include "connection/connection_context.hpp"
#include "connection/eager/sender.hpp"

namespace rdmio::detail {
namespace {

constexpr duration window_review_interval = std::chrono::seconds(1);

}  // namespace

bool sender::window_open() noexcept {
  if (!std::exchange(stalled_, !window_.open()) && stalled_) ++context_.counters().window_stalls;
  if (stalled_) ask_for_window(0);
  return !stalled_;
}

bool sender::on_window(std::uint64_t total) noexcept {
  if (!window_.update(total)) return false;
  stalled_ = stalled_ && !window_.open();
  pump();
  return true;
}

void sender::ask_for_window(std::size_t least) noexcept {
  const std::size_t wanted =
      std::min(std::bit_ceil(std::max(least, 2 * window_.size())), widest_window_);
  if (wanted <= std::max(window_.size(), asked_window_)) return;
  asked_window_ = wanted;
  control_.post(frame_type::widen, wanted);
  review_later();
}

bool sender::on_widened(std::uint64_t total) noexcept {
  const std::uint64_t added = total - widened_;
  if (total < widened_ || added > std::max(widest_window_, first_window_) - window_.size())
    return false;
  widened_ = total;
  window_.resize(window_.size() + added);
  if (window_.size() >= asked_window_) asked_window_ = 0;
  review_later();
  pump();
  return true;
}

void sender::review_later() noexcept {
  if (review_timer_.running()) return;
  spent_at_review_ = most_charged();
  review_timer_.start(loop_, window_review_interval,
                      continuation::to<&sender::review_window>(this));
}

void sender::review_window() noexcept {
  const std::uint64_t spent = most_charged() - spent_at_review_;
  if (!nothing_waits() || !awaiting_room_.empty() || spent >= window_.size() / 2)
    return review_later();
  window_.resize(first_window_);
  asked_window_ = 0;
  control_.post(frame_type::narrowed, widened_);
  settle_waiters();
}

}  // namespace rdmio::detail
