#pragma once

#include "connection/failover/join_route.hpp"
#include "connection/opening/handshake.hpp"
#include "loop/background_task.hpp"

namespace rdmio::detail {

class route_trial;

/// What the trials of one search share.
struct search_terms {
  join_credentials own;
  /// A server never takes a link, and dials again after each answer.
  bool is_client;
  /// What the search fails with when patience runs out.
  error cause;
  time_point patient_until;
  /// With several, a client probes a route before it joins, and only one joins at a time.
  bool has_several = false;
  route_trial* joining = nullptr;
  time_point joining_since = {};
};

/// Dials the peer on one route, and watches whether it lives.
///
/// A peer that is stopped leaves a request unanswered, as a cut link does. But its kernel still
/// refuses a request for port 0, where nobody can listen. And once it has died, its kernel refuses
/// the request that waits.
class route_trial {
 public:
  /// `changed` is called from the loop when it has ended or run out of patience.
  route_trial(loop_core& loop, search_terms& terms, const join_route& route,
              continuation changed) noexcept;

  bool start() noexcept;
  /// Dials again if this is the attempt that waits for its answer. False if there is no memory.
  bool give_up_attempt(std::uint64_t number) noexcept;

  const join_route& route() const noexcept { return route_; }
  /// Set once it has ended. It is `errc::peer_lost` if the peer does not listen there.
  const std::optional<result<join_record>>& outcome() const noexcept { return outcome_; }
  bool is_out_of_patience() const noexcept { return out_of_patience_; }
  /// Whether a peer seems to be there, if only a stopped one.
  bool shows_peer() const noexcept { return !outcome_ && (is_linked() || host_answers_); }
  const std::optional<error>& last_failure() const noexcept { return last_failure_; }
  /// After a success.
  handshake& talk() const noexcept { return *talk_; }

 private:
  bool is_linked() const noexcept { return talk_ && talk_->has_link(); }
  bool start_dialling() noexcept;
  void hang_up() noexcept;
  task<result<join_record>> keep_dialling();
  task<result<join_record>> dial_once();
  task<result<void>> take_turn();
  task<result<join_record>> keep_watch();
  task<result<bool>> watch_for(duration span);
  void dialling_ended() noexcept { end(dialling_); }
  void watch_ended() noexcept { end(watching_); }
  void end(background_task<join_record>& first) noexcept;

  loop_core& loop_;
  search_terms& terms_;
  join_route route_;
  /// Whether the set-up takes another network than the data, as that of `verbs://` does.
  bool dials_beside_fabric_;
  operation_node changed_;
  std::optional<result<join_record>> outcome_;
  /// Of the dial that is under way.
  std::unique_ptr<handshake> talk_;
  std::uint64_t dials_ = 0;
  std::optional<error> last_failure_;
  bool answered_ = false;
  bool host_answers_ = false;
  bool out_of_patience_ = false;
  background_task<join_record> dialling_;
  background_task<join_record> watching_;
};

}  // namespace rdmio::detail
