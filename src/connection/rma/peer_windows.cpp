#include "connection/rma/peer_windows.hpp"

#include "connection/control_outbox.hpp"

namespace rdmio::detail {

bool peer_windows::on_expose(const window_record& said, bool key_works) {
  // The test window comes on top of the limit.
  return windows_.size() <= max_windows && windows_.try_emplace(said.id, said, key_works).second;
}

bool peer_windows::on_renewed(const window_record& said, bool key_works) noexcept {
  peer_window* const known = find(said.id);
  // Operations have been checked against all the rest.
  if (known == nullptr || said.size != known->size || said.card_only != known->card_only ||
      said.on_gpu != known->on_gpu || (said.card_atomics && !known->card_atomics))
    return false;
  known->place = said.place;
  known->card_atomics = said.card_atomics;
  known->keyless = said.keyless;
  known->takes_bulk = said.takes_bulk;
  known->key_works = key_works;
  return true;
}

void peer_windows::map(std::uint64_t id, mapped_window pages) noexcept {
  peer_window* const known = find(id);
  if (known == nullptr || !pages || pages.size() < known->size || mapped_ == mapped_window::most)
    return;
  known->mapped = std::move(pages);
  ++mapped_;
}

void peer_windows::unmap_all() noexcept {
  for (auto& [id, known] : windows_) known.mapped = {};
  last_mapped_ = nullptr;
}

void peer_windows::forget_keys() noexcept {
  for (auto& [id, known] : windows_) known.key_works = false;
}

bool peer_windows::on_revoke(std::uint64_t id) noexcept {
  peer_window* const known = find(id);
  if (known == nullptr) return false;
  known->revoked = true;
  if (std::exchange(known->mapped, {})) --mapped_;
  last_mapped_ = nullptr;
  ++known->users;
  leave(*known);
  return true;
}

peer_window* peer_windows::find(std::uint64_t id) noexcept {
  const auto known = windows_.find(id);
  return known == windows_.end() || known->second.revoked ? nullptr : &known->second;
}

void peer_windows::leave(peer_window& used) noexcept {
  if (--used.users > 0 || !used.revoked) return;
  releasable_.push_back(used);
  pump();
}

void peer_windows::pump() noexcept {
  while (!releasable_.empty()) {
    const std::uint64_t id = releasable_.front().id;
    if (!send_number_frame(path_.carrier(), frame_type::released, id)) return;
    windows_.erase(id);
  }
}

}  // namespace rdmio::detail
