#pragma once

#include <functional>

#include "connection/failover/join_listener.hpp"
#include "connection/opening/handshake.hpp"
#include "loop/background_task.hpp"

namespace rdmio::detail {

/// Opens a link for `talk` to the peer's `join_listener`, says what `own` gives then, and yields
/// the answer.
task<result<join_record>> dial_and_join(loop_core& loop, const scheme_transport& transport,
                                        ip_address peer, const link_settings& settings,
                                        handshake& talk, std::function<join_record()> own);

/// Dials the peer of a connection that has no path, for as long as the peer seems to live.
///
/// A peer that is stopped leaves a request unanswered, as a cut link does. But its kernel still
/// refuses a request for port 0, where nobody can listen. And once it has died, its kernel refuses
/// the request that waits.
class path_search {
 public:
  struct order {
    ip_address peer;
    join_record record;
    /// A server never takes a link, and dials again after each answer.
    bool is_client;
    /// What the search fails with when patience runs out.
    error cause;
    duration patience;
  };

  /// `ended` may destroy this.
  path_search(loop_core& loop, const join_listener& own, order given, continuation ended);

  result<void> start() noexcept;
  /// Dials again if this is the attempt that waits for its answer.
  result<void> give_up_attempt(std::uint64_t number) noexcept;

  // Once it has ended.
  const result<join_record>& outcome() const noexcept { return outcome_; }
  handshake& talk() const noexcept { return *talk_; }
  const error& cause() const noexcept { return order_.cause; }
  duration patience() const noexcept { return order_.patience; }

 private:
  bool is_linked() const noexcept { return talk_ && talk_->has_link(); }
  bool start_dialling() noexcept;
  task<result<join_record>> keep_dialling();
  task<result<join_record>> dial_once();
  task<result<join_record>> keep_watch();
  task<result<bool>> watch_for(duration span);
  void dialling_ended() noexcept { end(dialling_); }
  void watch_ended() noexcept { end(watching_); }
  void end(background_task<join_record>& first) noexcept;

  loop_core& loop_;
  const scheme_transport& transport_;
  /// Whether the set-up takes another network than the data, as that of `verbs://` does.
  bool dials_beside_fabric_;
  link_settings settings_;
  order order_;
  continuation ended_;
  result<join_record> outcome_;
  /// Of the attempt that is under way.
  std::unique_ptr<handshake> talk_;
  std::uint64_t attempts_ = 0;
  std::optional<error> last_failure_;
  bool answered_ = false;
  background_task<join_record> dialling_;
  background_task<join_record> watching_;
};

}  // namespace rdmio::detail
