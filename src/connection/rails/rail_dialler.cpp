#include "connection/rails/rail_dialler.hpp"

#include <algorithm>

#include "connection/rails/rail.hpp"
#include "connection/rails/rail_set.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

constexpr duration wanted_for = 2s;
/// Also how long a pair that has not answered keeps others off its cards.
constexpr duration plan_interval = 100ms;
constexpr duration longest_rail_opening = 2s;
constexpr std::size_t most_attempts = 32;

constexpr duration first_pause = 100ms;
/// For a pair that has worked, and for one that never has.
constexpr duration longest_pause = 2s;
constexpr duration longest_pause_untried = 64s;

/// 0 if either end does not know.
unsigned speed_of(const join_route& route) noexcept {
  return std::min(route.own->at.gigabits, route.peer_gigabits);
}

}  // namespace

void rail_dialler::want() noexcept {
  wanted_until_ = loop_.now() + wanted_for;
  if (!timer_.running() && !stopped_)
    timer_.start(loop_, duration::zero(), continuation::to<&rail_dialler::plan>(this));
}

void rail_dialler::stop() noexcept {
  stopped_ = true;
  timer_.stop();
  // Making a link can deliver completions, so this may be running inside an attempt. They must go
  // before their routes do, which `failover::stop` queues next.
  drop_later_.next = continuation::to<&rail_dialler::drop_attempts>(this);
  loop_.make_ready(drop_later_);
}

void rail_dialler::plan() noexcept {
  if (loop_.now() >= wanted_until_) return;
  timer_.start(loop_, plan_interval, continuation::to<&rail_dialler::plan>(this));
  if (!routes_.route().own->fallback) had_memory([this] { start_attempts(); });
}

std::vector<join_route> rail_dialler::in_use(bool with_young_attempts) const {
  const auto path = std::ranges::find(known_, routes_.route().cards(), &join_route::cards);
  std::vector<join_route> used(1, path != known_.end() ? *path : routes_.route());
  for (unsigned slot = 1; slot < most_rails; ++slot) {
    if (const rail* const each = rails_.at(slot)) used.push_back(each->route());
  }
  for (const attempt& each : attempts_) {
    if (each.id || (with_young_attempts && loop_.recent_time() - each.began < plan_interval))
      used.push_back(each.route);
  }
  return used;
}

bool rail_dialler::adds_speed(const join_route& route,
                              std::span<const join_route> used) const noexcept {
  if (used.size() >= routes_.table().rails()) return false;
  unsigned own_taken = 0;
  unsigned peer_taken = 0;
  for (const join_route& each : used) {
    if (!each.shares_a_card_with(route)) continue;
    if (each.cards() == route.cards() || speed_of(each) == 0) return false;
    own_taken += each.own->at.card == route.own->at.card ? speed_of(each) : 0;
    peer_taken += each.peer_card == route.peer_card ? speed_of(each) : 0;
  }
  return (own_taken == 0 || own_taken < route.own->at.gigabits) &&
         (peer_taken == 0 || peer_taken < route.peer_gigabits);
}

void rail_dialler::start_attempts() {
  if (known_.empty()) known_ = routes_.table().routes();
  std::vector<join_route> used = in_use(true);
  const time_point now = loop_.now();
  for (const join_route& each : known_) {
    const auto tried = histories_.find(each.cards());
    const auto is_for_it = [&](const attempt& other) {
      return other.route.cards() == each.cards();
    };
    if (attempts_.size() == most_attempts || !adds_speed(each, used) ||
        (tried != histories_.end() && now < tried->second.next_try) ||
        std::ranges::any_of(attempts_, is_for_it))
      continue;
    histories_.try_emplace(each.cards());
    used.push_back(each);
    attempt& added = attempts_.emplace_back(*this, each);
    if (!added.opening.start(
            loop_, [&] { return open_in_time(added); }, continuation::to<&attempt::ended>(&added)))
      attempts_.pop_back();
  }
}

task<result<core_ptr>> rail_dialler::open_in_time(attempt& own) {
  co_return co_await open(own).timeout(longest_rail_opening);
}

/// Yields null if the pair works and is not needed.
task<result<core_ptr>> rail_dialler::open(attempt& own) {
  if (stopped_) co_return nullptr;
  join_credentials proof = routes_.credentials();
  auto dialling = dial(loop_, own.route, own.talk);
  if (const auto opened = co_await dialling; !opened) co_return failure(opened.error());
  auto probing = join(own.route, own.talk, join_kind::probe, proof);
  if (const auto works = co_await probing; !works) co_return failure(works.error());

  if (stopped_ || !adds_speed(own.route, in_use(false))) co_return nullptr;
  unsigned taken = 0;
  for (const attempt& each : attempts_) taken |= each.id ? 1U << each.id->slot : 0;
  own.id = rails_.free_slot(taken);
  if (!own.id) co_return nullptr;
  proof.record.attempt = own.id->encode();
  auto joining = join(own.route, own.talk, join_kind::rail, proof);
  if (const auto joined = co_await joining; !joined) co_return failure(joined.error());
  own.talk.become_rail();
  auto greeting = own.talk.greet({}, {});
  co_return co_await greeting;
}

void rail_dialler::conclude(attempt& over) noexcept {
  auto opened = over.opening.take();
  const join_route route = over.route;
  const std::optional<rail_id> id = over.id;
  attempts_.remove_if([&](const attempt& each) { return &each == &over; });
  if (stopped_) return;
  history& past = histories_.find(route.cards())->second;
  past.pause = std::clamp(opened ? duration() : 2 * past.pause, first_pause,
                          past.away.has_worked() ? longest_pause : longest_pause_untried);
  past.next_try = loop_.now() + past.pause;
  if (opened && *opened) {
    past.away.on_up(loop_.now());
    // Until both ends have stopped it.
    past.next_try = time_point::max();
    const bool taken = rails_.adopt(*id, route, std::move(*opened));
    if (!taken) past.next_try = loop_.now() + past.pause;
  } else if (id) {
    rails_.give_up(*id);
  }
}

void rail_dialler::on_lost(const join_route& route, bool on_purpose) noexcept {
  history& past = histories_.find(route.cards())->second;
  const time_point now = loop_.now();
  past.next_try = now + (on_purpose ? first_pause : past.away.on_down(now));
}

}  // namespace rdmio::detail
