// The part of `receiver` that opens, widens and narrows the window.

#include "connection/eager/receiver.hpp"

namespace rdmio::detail {

void receiver::report_window() noexcept {
  const std::uint64_t total = window_.report();
  if (!stopped_ && !peer_ended_) control_.post(frame_type::window, total);
  // A window that has been narrowed may still be overfull.
  if (window_claim_.window() > window_.size()) [[unlikely]]
    window_claim_.narrow(std::max(window_.size(), window_.unread()));
}

bool receiver::on_widen(std::uint64_t wanted) noexcept {
  if (wanted > window_claim_.widest()) return violation("asked for more of a window than there is");
  if (wanted <= window_.size()) return true;
  window_claim_.widen(wanted, continuation::to<&receiver::widen_window>(this));
  return true;
}

void receiver::widen_window() noexcept {
  widened_ += window_claim_.wanted() - window_.size();
  window_.resize(window_claim_.wanted());
  control_.post(frame_type::widened, widened_);
}

bool receiver::on_narrowed(std::uint64_t total) noexcept {
  if (total < narrowed_ || total > widened_)
    return violation("gave back a window that it never had");
  window_claim_.stop_waiting();
  window_.resize(window_.size() - (total - std::exchange(narrowed_, total)));
  report_window();
  return true;
}

}  // namespace rdmio::detail
