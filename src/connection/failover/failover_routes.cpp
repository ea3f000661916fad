// The part of `failover` that keeps the addresses up to date, orders the routes, and finds the way
// back from TCP.

#include <rdmio/when_all.hpp>

#include <algorithm>
#include <map>

#include "base/back_off.hpp"
#include "connection/connection_context.hpp"
#include "connection/failover/failover.hpp"
#include "connection/failover/path_search.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

/// All pairs of eight cards at each end.
constexpr std::size_t most_routes_searched = 64;
/// A queue pair that has only been stopped is replaced on the same cards in less.
constexpr duration wait_for_same_cards = 100ms;
constexpr duration between_routes = 250us;
/// How long RDMA is tried before TCP: after a stop, after silence, and after a fault that a card
/// has reported.
constexpr duration long_wait_for_rdma = 1s;
constexpr duration wait_for_rdma_after_silence = 150ms;
constexpr duration short_wait_for_rdma = 15ms;

constexpr duration first_look_pause = 250ms;
constexpr duration longest_look_pause = 4s;
constexpr std::size_t most_probes_at_once = 16;

}  // namespace

bool failover::on_addresses(byte_view payload) noexcept {
  std::optional<join_addresses> said;
  if (!had_memory([&] { said = decode_join_addresses(payload); })) return true;
  if (!said) return false;
  table_->learn(std::move(*said));
  count_routes();
  return true;
}

void failover::pump() noexcept {
  link& out = context_.carrier();
  if (!addresses_due_ || !context_.is_open() || !out.reserve(link::assured_room)) return;
  addresses_due_ = false;
  // Without the memory, the connection keeps to the routes that it has.
  had_memory([&] { write_set_up_frame(out, frame_type::addresses, encode(table_->publish())); });
}

void failover::on_endpoints_changed(const error& cause) noexcept {
  addresses_due_ |= table_->has_published();
  pump();
  count_routes();
  if (search_ && !has_alternatives() && !route_.own->works())
    events_.on_peer_lost(cause == errc::no_device ? cause : error(search_->terms().cause));
}

void failover::count_routes() noexcept {
  has_fallback_ = table_->fallback().has_value();
  had_memory([this] {
    const auto all = table_->routes();
    const auto first = table_->first().cards();
    has_other_cards_ =
        std::ranges::any_of(all, [&](const join_route& each) { return each.cards() != first; }) ||
        (!route_.own->fallback && route_.cards() != first && !all.empty());
  });
  events_.on_routes_changed();
}

/// Null if there is no route.
std::unique_ptr<path_search> failover::plan_search(const error& cause, duration patience) {
  // Equals stay in the order of their coming.
  std::multimap<std::tuple<bool, bool, bool, bool>, join_route> ranked;
  for (const join_route& each : table_->routes()) {
    // One that opens and then delivers nothing must not win every time.
    const bool is_own = each.cards() == route_.cards() && fruitless_ < 2;
    ranked.insert({{each.cards() != proven_, !is_own, !events_.has_rail_on(each),
                    each.shares_a_card_with(route_)},
                   each});
  }
  std::vector<path_search::candidate> order;
  for (const auto& [rank, each] : ranked) {
    if (order.size() < most_routes_searched)
      order.push_back(
          {each, order.size() == 1 ? wait_for_same_cards : between_routes, between_routes});
  }
  if (const auto tcp = table_->fallback()) {
    const bool returns = route_.own->fallback && proven_;
    const duration wait = returns                             ? long_wait_for_rdma
                          : cause.system_errno() == ETIMEDOUT ? wait_for_rdma_after_silence
                                                              : short_wait_for_rdma;
    order.push_back({*tcp, route_.own->fallback ? wait : long_wait_for_rdma, wait});
  }
  if (order.empty()) return nullptr;
  loop_core& loop = *context_.loop();
  return std::make_unique<path_search>(
      loop, search_terms{credentials(), is_client_, cause, later(loop.now(), patience)},
      std::move(order), continuation::to<&failover::search_ended>(this));
}

void failover::look_for_way_back() noexcept {
  // Without the memory, it stays on TCP.
  if (!had_memory([this] { way_back_ = std::make_unique<background_task<join_route>>(); })) return;
  way_back_->start(
      *context_.loop(), [this] { return find_way_back(); },
      continuation::to<&failover::way_back_found>(this));
}

task<result<join_route>> failover::find_way_back() {
  loop_core& loop = *context_.loop();
  static_cast<void>(co_await loop.sleep(away_from_rdma_.on_down(loop.now())));
  back_off pauses(first_look_pause, longest_look_pause, loop.now());
  for (std::size_t next = 0;; next += most_probes_at_once) {
    const std::vector<join_route> all = table_->routes();
    if (next >= all.size()) next = 0;
    std::vector<task<result<void>>> probes;
    for (std::size_t i = next; i < std::min(next + most_probes_at_once, all.size()); ++i)
      probes.push_back(probe(loop, all[i], credentials()));
    const auto outcomes = co_await when_all(std::move(probes));
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      if (outcomes[i]) co_return all[next + i];
    }
    static_cast<void>(co_await loop.sleep(pauses.next()));
  }
}

void failover::way_back_found() noexcept {
  const auto found = way_back_->take();
  if (!found) return;
  proven_ = found->cards();
  events_.lose_path({errc::peer_lost, "RDMA works again"});
}

}  // namespace rdmio::detail
