#include "connection/failover/path_search.hpp"

namespace rdmio::detail {
namespace {

/// A peer that has lost a device does not listen there either, and gets this long to show itself on
/// another route.
constexpr duration wait_after_refusal = std::chrono::milliseconds(400);

bool was_refused(const route_trial& trial) noexcept {
  return trial.outcome() && !*trial.outcome() && trial.outcome()->error() == errc::peer_lost;
}

}  // namespace

path_search::path_search(loop_core& loop, search_terms terms, std::vector<candidate> best_first,
                         continuation ended) noexcept
    : loop_(loop), terms_(std::move(terms)), candidates_(std::move(best_first)), ended_(ended) {
  terms_.has_several = candidates_.size() > 1;
}

result<void> path_search::start() noexcept {
  return start_next() ? result<void>() : failure(out_of_memory());
}

bool path_search::start_next() noexcept {
  const join_route& next = candidates_[trials_.size()].route;
  if (!had_memory([&] {
        trials_.emplace_back(loop_, terms_, next, continuation::to<&path_search::review>(this));
      }))
    return false;
  wait_for_next();
  return trials_.back().start();
}

void path_search::wait_for_next() noexcept {
  if (trials_.size() == candidates_.size()) return;
  const candidate& next = candidates_[trials_.size()];
  next_timer_.start(loop_, in_a_hurry_ ? next.short_wait : next.wait,
                    continuation::to<&path_search::next_is_due>(this));
}

void path_search::next_is_due() noexcept {
  if (!start_next()) end(failure(out_of_memory()));
}

void path_search::hurry() noexcept {
  if (!std::exchange(in_a_hurry_, true)) wait_for_next();
}

result<void> path_search::give_up_attempt(std::uint64_t number) noexcept {
  if (terms_.joining == nullptr || terms_.joining->give_up_attempt(number)) return {};
  return failure(out_of_memory());
}

void path_search::review() noexcept {
  bool has_hope = trials_.size() < candidates_.size();
  for (const route_trial& each : trials_) {
    if (each.outcome() && *each.outcome()) return end(&each);
    has_hope |= !each.outcome() && !each.is_out_of_patience();
  }
  if (!has_hope)
    return end(
        or_out_of_memory([this]() -> result<const route_trial*> { return failure(explain()); }));
  hurry();
  if (std::ranges::any_of(trials_, was_refused) && !refusal_timer_.running()) {
    refusal_timer_.start(loop_, wait_after_refusal,
                         continuation::to<&path_search::judge_refusal>(this));
  }
}

void path_search::judge_refusal() noexcept {
  if (std::ranges::none_of(trials_, &route_trial::shows_peer)) end(failure(peer_disconnected()));
}

error path_search::explain() const {
  if (std::ranges::any_of(trials_, was_refused)) return peer_disconnected();
  const route_trial& first = trials_.front();
  if (std::ranges::none_of(trials_, &route_trial::is_out_of_patience))
    return first.outcome()->error();
  const error& cause = terms_.cause;
  return {cause.kind(),
          cause.message() + (terms_.has_several ? "; no other route" : "; no new queue pair") +
              " has reached the peer within peer_timeout" +
              (first.last_failure() ? " (" + first.last_failure()->message() + ")" : ""),
          cause.system_errno()};
}

void path_search::end(result<const route_trial*> outcome) noexcept {
  outcome_ = std::move(outcome);
  const continuation ended = ended_;
  ended();
}

}  // namespace rdmio::detail
