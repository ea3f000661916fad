#include "connection/failover/failover.hpp"

#include "connection/connection_context.hpp"
#include "connection/failover/path_search.hpp"

namespace rdmio::detail {
namespace {

/// A fabric that drops only long packets lets every new path open, and then fails it.
constexpr int most_fruitless_paths = 8;

task<result<join_record>> dial_and_join(loop_core& loop, join_route route, handshake& talk,
                                        join_credentials own) {
  auto dialling = dial(loop, route, talk);
  if (const auto opened = co_await dialling; !opened) co_return failure(opened.error());
  auto joining = join(route, talk, join_kind::path, own);
  co_return co_await joining;
}

task<result<join_record>> join_in_time(loop_core& loop, join_route route, handshake& talk,
                                       join_credentials own) {
  auto joining = dial_and_join(loop, route, talk, own).timeout(talk.settings().peer_timeout);
  co_return co_await joining;
}

}  // namespace

struct failover::bulk_dial {
  bulk_dial(loop_core& loop, link_settings of_path) noexcept
      : settings(std::move(of_path)), talk(loop, settings) {}

  link_settings settings;
  handshake talk;
  background_task<join_record> joining;
};

failover::failover(connection_context& owner, failover_events& events, route_table table,
                   const hello& peer, bool is_client)
    : context_(owner),
      events_(events),
      table_(std::move(table)),
      peer_token_(peer.token),
      is_client_(is_client) {
  table_->learn(peer);
  route_ = table_->first();
  table_->ticket().lead_to(*this);
}

failover::~failover() = default;

join_record failover::record() const noexcept {
  return {peer_token_, attempt_, context_.route().received(), context_.route().written()};
}

result<bool> failover::dial_for_bulk() noexcept {
  if (!is_client_ || bulk_dial_) return is_client_;
  return or_out_of_memory([this]() -> result<bool> {
    auto dial = std::make_unique<bulk_dial>(*context_.loop(), route_.own->settings);
    dial->settings.for_bulk = true;
    const auto join = [&] {
      return join_in_time(*context_.loop(), route_, dial->talk, credentials());
    };
    if (!dial->joining.start(*context_.loop(), join,
                             continuation::to<&failover::bulk_dialled>(this)))
      return failure(out_of_memory());
    bulk_dial_ = std::move(dial);
    return true;
  });
}

void failover::bulk_dialled() noexcept {
  const std::unique_ptr<bulk_dial> ended = std::move(bulk_dial_);
  const auto joined = ended->joining.take();
  if (!joined) return events_.on_bulk_dialled(failure(joined.error()));
  events_.on_bulk_dialled(ended->talk.broken() ? result<link_ptr>(failure(errc::peer_lost))
                                               : ended->talk.take_link());
}

void failover::search(const error& cause, duration patience) noexcept {
  bulk_dial_.reset();
  way_back_.reset();
  const auto started = or_out_of_memory([&]() -> result<void> {
    search_ = plan_search(cause, patience);
    return search_ ? search_->start() : failure(cause);
  });
  if (!started) return context_.fail(started.error());
  if (std::exchange(proven_, {}) || blames_route(cause)) search_->hurry();
}

void failover::search_ended() noexcept {
  const std::unique_ptr<path_search> ended = std::move(search_);
  if (!ended->outcome()) return events_.on_peer_lost(ended->outcome().error());
  const route_trial& first = **ended->outcome();
  const search_terms& terms = ended->terms();
  if (!first.talk().broken())
    return take(first.talk(), first.route(), **first.outcome(), terms.cause);
  attempt_ = terms.own.record.attempt;
  search(terms.cause, route_.own->settings.peer_timeout / 2);
}

result<join_route> failover::route_of(const handshake& talk, const join_endpoint& here,
                                      const join_record& said) const noexcept {
  const auto from = or_out_of_memory([&] { return address_in(talk.description().peer_address); });
  if (!from) return failure(from.error());
  return table_->route_of(here, *from, said);
}

result<void> failover::on_rail(handshake& talk, const join_endpoint& here, const join_record& said,
                               const hello& client) {
  const auto route = route_of(talk, here, said);
  if (!route) return failure(route.error());
  if (is_client_ || here.fallback) return failure(errc::rejected);
  return events_.on_rail(talk, *route, rail_id::decode(said.attempt), client);
}

void failover::on_join(handshake& talk, const join_endpoint& here,
                       const join_record& said) noexcept {
  if (talk.is_for_bulk()) {
    if (!is_client_ && said.attempt == attempt_ && context_.is_open() && !search_ && !talk.broken())
      events_.on_bulk_join(talk.take_link(), record());
    return;
  }
  // What comes late is about a path that has been replaced already.
  const bool current = is_client_ ? said.attempt == attempt_ : said.attempt > attempt_;
  const auto route = route_of(talk, here, said);
  if (!route || talk.broken() || (!current && !is_client_)) return;
  if (current) {
    const bool elsewhere = route->cards() != route_.cards();
    if (elsewhere && search_) search_->hurry();
    if (elsewhere && !search_) proven_ = route->cards();
    events_.lose_path({errc::peer_lost, elsewhere ? "the peer has left its route"
                                                  : "the peer's queue pair has stopped"});
  }
  if (is_client_ && search_ && !current) {
    // The server has taken a link whose `joined` has been lost with it.
    if (const auto going = search_->give_up_attempt(said.attempt); !going)
      context_.fail(going.error());
  }
  if (!context_.is_open()) return talk.send(frame_type::rejection, {});
  if (!had_memory([&] {
        join_record answer = record();
        answer.attempt = said.attempt;
        talk.send(frame_type::joined, encode(answer));
      }))
    return;
  if (is_client_ || talk.broken()) return;
  const std::unique_ptr<path_search> needless = std::move(search_);
  take(talk, *route, said, needless->terms().cause);
}

void failover::take(handshake& talk, const join_route& route, const join_record& said,
                    const error& cause) noexcept {
  fruitless_ = std::exchange(peer_received_, said.received) == said.received ? fruitless_ + 1 : 0;
  if (fruitless_ > most_fruitless_paths) return context_.fail(cause);
  const bool moved = route.cards() != route_.cards();
  const bool falls_back = moved && route.own->fallback;
  context_.loop()->log().add(falls_back ? log_level::warning : log_level::info, [&] {
    const std::string way =
        moved || route.own->scheme == url_scheme::tcp ? route.describe() : "a new queue pair";
    return "connection with " + context_.description().peer_address + ": goes on over " + way +
           " (" + cause.message() + ")";
  });
  if (moved && route_.own->fallback) away_from_rdma_.on_up(context_.loop()->now());
  context_.counters().tcp_fallbacks += falls_back ? 1 : 0;
  attempt_ = said.attempt;
  route_ = route;
  if (is_client_ && route.own->fallback) look_for_way_back();
  events_.resume(talk.take_link(), said, cause, moved);
}

void failover::stop() noexcept {
  search_.reset();
  bulk_dial_.reset();
  way_back_.reset();
  unlink();
  // Making a link can deliver completions, so this may be running inside a task of the listener.
  leave_later_.next = continuation::to<&failover::leave_listener>(this);
  context_.loop()->make_ready(leave_later_);
}

}  // namespace rdmio::detail
