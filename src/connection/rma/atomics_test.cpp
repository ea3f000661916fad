#include "connection/rma/atomics_test.hpp"

#include "connection/connection_core.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

atomics_test::atomics_test(connection_core& owner, peer_window& wanted) noexcept
    : core_(owner), wanted_(wanted) {
  ++wanted.users;
  for (addition& each : additions_) {
    each.test = this;
    each.what = transfer_kind::fetch_add;
    each.operand = 1;
    each.independent = each.card_only = true;
    each.set_range({0, 0, sizeof test_word});
  }
  core_.started_transfers().requests.add_first(additions_.back());
  core_.started_transfers().requests.add_first(additions_.front());
}

result<bool> atomics_test::addition::aim() noexcept {
  const peer_window* const target = test->core_.started_transfers().theirs.find(test_window_id);
  direct_path& card = *test->core_.card();
  if (target == nullptr || !card.has_atomics()) {
    return detail::failure(
        protocol_violation("offered its card's atomics to an end that cannot use them"));
  }
  if (!target->key_works) return false;
  remote = target->place;
  direct = true;
  if (const auto ready = card.prepare(*this); !ready) return detail::failure(ready.error());
  return true;
}

void atomics_test::addition::on_done() noexcept {
  unlink();
  if (this == &test->additions_.back()) test->judge();
}

void atomics_test::judge() noexcept {
  // An addition that was interrupted may have been made twice.
  const std::uint64_t repeats = additions_.front().interruptions + additions_.back().interruptions;
  const auto fits = [&](auto convert) {
    const std::uint64_t first = convert(additions_.front().found);
    return first - test_word <= repeats && convert(additions_.back().found) - first - 1 <= repeats;
  };
  verdict_ = fits(std::identity())                ? verdict::sound
             : fits(std::byteswap<std::uint64_t>) ? verdict::swapped
                                                  : verdict::broken;
  core_.started_transfers().requests.pump_soon();
  core_.started_transfers().theirs.leave(wanted_);
  core_.continue_closing();
}

result<bool> atomics_test::passed() const noexcept {
  for (const addition& each : additions_) {
    if (each.failure) return failure(*each.failure);
  }
  if (verdict_ != verdict::broken) return verdict_ != verdict::unknown;
  return failure(
      errc::unsupported,
      "this card's atomics give wrong results (set card_atomics=false at the window's owner)");
}

}  // namespace rdmio::detail
