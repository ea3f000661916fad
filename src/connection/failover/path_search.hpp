#pragma once

#include <list>

#include "connection/failover/route_trial.hpp"

namespace rdmio::detail {

/// Dials the peer of a connection that has no path on ever more routes, for as long as the peer
/// seems to live.
class path_search {
 public:
  struct candidate {
    join_route route;
    /// How long after the one before it starts, and how long once the search is in a hurry.
    duration wait;
    duration short_wait;
  };

  /// There must be a candidate. `ended` may destroy this.
  path_search(loop_core& loop, search_terms terms, std::vector<candidate> best_first,
              continuation ended) noexcept;

  result<void> start() noexcept;
  /// The first route is likely to be at fault.
  void hurry() noexcept;
  /// Dials again if this is the attempt that waits for its answer.
  result<void> give_up_attempt(std::uint64_t number) noexcept;

  const search_terms& terms() const noexcept { return terms_; }
  /// Once it has ended.
  const result<const route_trial*>& outcome() const noexcept { return outcome_; }

 private:
  bool start_next() noexcept;
  void wait_for_next() noexcept;
  void next_is_due() noexcept;
  void review() noexcept;
  void judge_refusal() noexcept;
  error explain() const;
  void end(result<const route_trial*> outcome) noexcept;

  loop_core& loop_;
  search_terms terms_;
  std::vector<candidate> candidates_;
  continuation ended_;
  result<const route_trial*> outcome_;
  bool in_a_hurry_ = false;
  timer next_timer_;
  timer refusal_timer_;
  std::list<route_trial> trials_;
};

}  // namespace rdmio::detail
