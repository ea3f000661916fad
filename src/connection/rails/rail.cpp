#include "connection/rails/rail.hpp"

#include "connection/rails/rail_set.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

rail::rail(rail_set& owner, unsigned slot, const join_route& route, core_ptr& opened)
    : owner_(owner), slot_(slot), route_(route) {
  opened->transfers();
  core_ = std::move(opened);
  core_->serve_as_rail(*this);
}

rail::~rail() { core_->abort(); }

void rail::mirror(const mirrored_bytes& original) noexcept {
  had_memory([&] {
    const auto [place, is_new] = mirrors_.try_emplace(original.id);
    if (!is_new) return;
    mirror_window& added = place->second;
    added.home = this;
    added.state.on_ended = {[](void* self) {
                              auto& gone = *static_cast<mirror_window*>(self);
                              gone.home->ended_.push_back(gone);
                              gone.home->owner_.tidy_soon();
                            },
                            &added};
    if (!core_->started_transfers().ours.mirror(added.state, original)) mirrors_.erase(place);
  });
}

void rail::revoke(std::uint64_t id) noexcept {
  if (holds(id)) core_->started_transfers().ours.revoke(mirrors_.find(id)->second.state);
}

void rail::cut(std::uint64_t id) noexcept {
  if (holds(id)) core_->started_transfers().ours.cut(mirrors_.find(id)->second.state);
}

bool rail::holds(std::uint64_t id) const noexcept {
  const auto found = mirrors_.find(id);
  return found != mirrors_.end() && found->second.state.table != nullptr;
}

std::optional<std::uint64_t> rail::take_ended() noexcept {
  if (ended_.empty()) return std::nullopt;
  const std::uint64_t id = ended_.front().state.id;
  mirrors_.erase(id);
  return id;
}

void rail::on_progress() noexcept { owner_.stripes().pump_soon(); }

void rail::on_peer_moved(std::uint64_t total) noexcept { owner_.on_peer_moved(slot_, total); }

void rail::on_ended(const error& cause) noexcept { owner_.on_rail_ended(*this, cause); }

}  // namespace rdmio::detail
