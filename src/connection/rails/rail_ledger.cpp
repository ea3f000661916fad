#include "connection/rails/rail_ledger.hpp"

#include <algorithm>

namespace rdmio::detail {

void rail_ledger::open(unsigned slot, const join_route& route) {
  const auto index = static_cast<std::size_t>(
      std::ranges::find(accounts_, route.cards(), &account::cards) - accounts_.begin());
  if (index == accounts_.size()) {
    const card_address& own = route.own->at;
    accounts_.push_back({route.cards(), {own.device, own.address.host(), route.peer.host()}});
  }
  slots_[slot].account = index;
}

void rail_ledger::add(unsigned slot, std::size_t bytes) noexcept {
  totals& each = slots_[slot];
  each.own += bytes;
  if (each.account) accounts_[*each.account].counted.bytes += bytes;
}

std::optional<std::uint64_t> rail_ledger::take_report(unsigned slot) noexcept {
  totals& each = slots_[slot];
  if (std::exchange(each.reported, each.own) == each.own) return std::nullopt;
  return each.own;
}

void rail_ledger::on_report(unsigned slot, std::uint64_t total) noexcept {
  totals& each = slots_[slot];
  if (each.account && total > each.peers)
    accounts_[*each.account].counted.bytes += total - std::exchange(each.peers, total);
}

std::vector<rail_stats> rail_ledger::list(bool path_is_up) const {
  std::vector<rail_stats> all;
  all.reserve(accounts_.size());
  for (const account& each : accounts_) all.push_back(each.counted);
  for (const totals& each : std::span(slots_).subspan(path_is_up ? 0 : 1)) {
    if (each.account) all[*each.account].up = true;
  }
  return all;
}

}  // namespace rdmio::detail
