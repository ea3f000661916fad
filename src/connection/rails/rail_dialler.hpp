#pragma once

#include <list>
#include <map>

#include "connection/failover/failover.hpp"
#include "connection/opening/handshake.hpp"

namespace rdmio::detail {

class rail_set;

/// Opens a client's rails in the background, for as long as there is bulk data.
///
/// It takes the likeliest pairs whose two cards both have speed to spare, and finds out by trying
/// which of those work. A pair that fails is tried ever more rarely.
class rail_dialler {
 public:
  rail_dialler(loop_core& loop, rail_set& rails, const failover& routes) noexcept
      : loop_(loop), rails_(rails), routes_(routes) {}

  void want() noexcept;
  void forget_routes() noexcept { known_.clear(); }
  /// Both ends have stopped a rail.
  void on_lost(const join_route& route, bool on_purpose) noexcept;
  void stop() noexcept;

 private:
  struct history {
    time_point next_try;
    /// After a dial that fails.
    duration pause{};
    hold_down away;
  };

  struct attempt {
    attempt(rail_dialler& owner, const join_route& way) noexcept
        : dialler(owner),
          route(way),
          talk(owner.loop_, way.own->settings),
          began(owner.loop_.now()) {}

    void ended() noexcept { dialler.conclude(*this); }

    rail_dialler& dialler;
    join_route route;
    handshake talk;
    time_point began;
    /// Set once the route is known to work.
    std::optional<rail_id> id;
    background_task<core_ptr> opening;
  };

  void plan() noexcept;
  void drop_attempts() noexcept { attempts_.clear(); }
  void start_attempts();
  std::vector<join_route> in_use(bool with_young_attempts) const;
  bool adds_speed(const join_route& route, std::span<const join_route> used) const noexcept;
  task<result<core_ptr>> open(attempt& own);
  task<result<core_ptr>> open_in_time(attempt& own);
  void conclude(attempt& over) noexcept;

  loop_core& loop_;
  rail_set& rails_;
  const failover& routes_;
  std::vector<join_route> known_;
  std::map<join_route::key, history> histories_;
  time_point wanted_until_;
  timer timer_;
  operation_node drop_later_;
  bool stopped_ = false;
  std::list<attempt> attempts_;
};

}  // namespace rdmio::detail
