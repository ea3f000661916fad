#include "connection/rma/atomics_test.hpp"

#include "connection/connection_context.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

atomics_test::atomics_test(one_sided& parts, peer_window& wanted) noexcept
    : parts_(parts), wanted_(wanted) {
  ++wanted.users;
  for (addition& each : additions_) {
    each.test = this;
    each.what = transfer_kind::fetch_add;
    each.operand = 1;
    each.independent = each.card_only = true;
    each.set_range({0, 0, sizeof test_word});
  }
  parts_.requests.add_first(additions_.back());
  parts_.requests.add_first(additions_.front());
}

result<bool> atomics_test::addition::aim() noexcept {
  const connection_context& context = test->parts_.context;
  const peer_window* const word = test->parts_.theirs.find(test_window_id);
  if (word != nullptr && !word->key_works) return false;
  // Once the path has moved to other cards, the peer's loop serves all atomics.
  direct = card_only = word == nullptr || word->card_atomics;
  if (!direct) return true;
  if (word == nullptr || !context.has_card() || !context.card()->has_atomics()) {
    return detail::failure(
        protocol_violation("offered its card's atomics to an end that cannot use them"));
  }
  remote = word->place;
  if (const auto ready = context.card()->prepare(*this); !ready)
    return detail::failure(ready.error());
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
  parts_.requests.pump_soon();
  parts_.theirs.leave(wanted_);
  parts_.context.continue_closing();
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
