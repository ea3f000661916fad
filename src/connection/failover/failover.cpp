#include "connection/failover/failover.hpp"

#include "connection/connection_context.hpp"
#include "connection/failover/path_search.hpp"

namespace rdmio::detail {
namespace {

/// A fabric that drops only long packets lets every new path open, and then fails it.
constexpr int most_fruitless_paths = 8;

task<result<join_record>> join_in_time(loop_core& loop, const scheme_transport& transport,
                                       ip_address peer, const link_settings& settings,
                                       handshake& talk, join_record own) {
  auto joining = dial_and_join(loop, transport, peer, settings, talk, [own] {
                   return own;
                 }).timeout(settings.peer_timeout);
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

failover::failover(connection_context& owner, failover_events& events, join_ticket ticket,
                   const hello& peer, bool is_client) noexcept
    : context_(owner),
      events_(events),
      ticket_(std::move(ticket)),
      peer_token_(peer.token),
      peer_port_(peer.join_port),
      is_client_(is_client) {
  ticket_->lead_to(*this);
}

failover::~failover() = default;

join_record failover::record() const noexcept {
  return {peer_token_, attempt_, context_.route().received(), context_.route().written()};
}

result<ip_address> failover::peer_listener() const {
  const auto peer = address_in(context_.description().peer_address);
  if (!peer) return failure(peer.error());
  return peer->with_port(peer_port_);
}

result<bool> failover::dial_for_bulk() noexcept {
  if (!is_client_ || bulk_dial_) return is_client_;
  return or_out_of_memory([this]() -> result<bool> {
    const auto peer = peer_listener();
    if (!peer) return failure(peer.error());
    const join_listener& own = ticket_->listener();
    auto dial = std::make_unique<bulk_dial>(*context_.loop(), own.settings());
    dial->settings.for_bulk = true;
    dial->settings.source = own.local();
    const auto join = [&] {
      return join_in_time(*context_.loop(), transport_of(own.scheme()), *peer, dial->settings,
                          dial->talk, record());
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
  if (ticket_->listener().broken()) return context_.fail(cause);
  const auto started = or_out_of_memory([&]() -> result<void> {
    const auto peer = peer_listener();
    if (!peer) return failure(peer.error());
    search_ = std::make_unique<path_search>(
        *context_.loop(), ticket_->listener(),
        path_search::order{*peer, record(), is_client_, cause, patience},
        continuation::to<&failover::search_ended>(this));
    return search_->start();
  });
  if (!started) context_.fail(started.error());
}

void failover::on_listener_lost(const error& cause) noexcept {
  if (search_) events_.on_peer_lost(cause == errc::no_device ? cause : error(search_->cause()));
}

void failover::search_ended() noexcept {
  const std::unique_ptr<path_search> ended = std::move(search_);
  if (!ended->outcome()) return events_.on_peer_lost(ended->outcome().error());
  if (ended->talk().broken()) {
    attempt_ = ended->outcome()->attempt;
    return search(ended->cause(), ended->patience());
  }
  take(ended->talk(), *ended->outcome(), ended->cause());
}

void failover::on_join(handshake& talk, const join_record& said) noexcept {
  if (talk.is_for_bulk()) {
    if (!is_client_ && said.attempt == attempt_ && context_.is_open() && !search_ && !talk.broken())
      events_.on_bulk_join(talk.take_link(), record());
    return;
  }
  // What comes late is about a path that has been replaced already.
  const bool current = is_client_ ? said.attempt == attempt_ : said.attempt > attempt_;
  if (talk.broken() || (!current && !is_client_)) return;
  if (current) events_.lose_path({errc::peer_lost, "the peer's queue pair has stopped"});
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
  take(talk, said, needless->cause());
}

void failover::take(handshake& talk, const join_record& said, const error& cause) noexcept {
  fruitless_ = std::exchange(peer_received_, said.received) == said.received ? fruitless_ + 1 : 0;
  if (fruitless_ > most_fruitless_paths) return context_.fail(cause);
  context_.loop()->log().add(log_level::info, [&] {
    return "connection with " + context_.description().peer_address +
           ": goes on over a new queue pair (" + cause.message() + ")";
  });
  attempt_ = said.attempt;
  events_.resume(talk.take_link(), said.received, said.written, is_client_);
}

void failover::stop() noexcept {
  search_.reset();
  bulk_dial_.reset();
  unlink();
  // Making a link can deliver completions, so this may be running inside a task of the listener.
  leave_later_.next = continuation::to<&failover::leave_listener>(this);
  context_.loop()->make_ready(leave_later_);
}

}  // namespace rdmio::detail
