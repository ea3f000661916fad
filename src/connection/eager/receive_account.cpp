#include "connection/eager/receive_account.hpp"

namespace rdmio::detail {

void receive_account::report() noexcept {
  const std::uint64_t total = window_.report();
  if (!ended_) control_.post(frame_type::window, total);
  // A window that has been narrowed may still be overfull.
  if (claim_.window() > window_.size()) [[unlikely]]
    claim_.narrow(std::max(window_.size(), window_.unread()));
}

bool receive_account::on_widen(std::uint64_t wanted) noexcept {
  if (wanted > claim_.widest()) return false;
  if (wanted > window_.size())
    claim_.widen(wanted, continuation::to<&receive_account::widen>(this));
  return true;
}

void receive_account::widen() noexcept {
  widened_ += claim_.wanted() - window_.size();
  window_.resize(claim_.wanted());
  control_.post(frame_type::widened, widened_);
}

bool receive_account::on_narrowed(std::uint64_t total) noexcept {
  if (total < narrowed_ || total > widened_) return false;
  claim_.stop_waiting();
  window_.resize(window_.size() - (total - std::exchange(narrowed_, total)));
  report();
  return true;
}

void receive_account::stop() noexcept {
  end();
  claim_.stop_waiting();
  window_.resize(std::min(window_.size(), window_claim::assured_window));
  report();
}

}  // namespace rdmio::detail
