#include "connection/failover/path_search.hpp"

#include "base/back_off.hpp"

namespace rdmio::detail {
namespace {

constexpr duration first_redial_pause = std::chrono::milliseconds(2);
/// Well within the second in which a peer's death must be noticed.
constexpr duration longest_redial_pause = std::chrono::milliseconds(250);
/// An end that lacks the resources to dial would not notice that the peer has died.
constexpr duration longest_shortage = std::chrono::milliseconds(400);
/// A firewall may refuse the server's dials and let the client's through.
constexpr duration wait_for_client = std::chrono::milliseconds(400);
/// Most searches end sooner than this, and need no watch.
constexpr duration unwatched_start = std::chrono::milliseconds(50);

/// The watch looks for a sign of life ten times in `peer_timeout`. It gives up seven steps after
/// the last, which leaves room for the steps in which the link was cut and that was seen.
constexpr int watch_steps = 10;
constexpr int steps_of_patience = 7;

bool nobody_listens_there(const error& cause) noexcept {
  return cause == errc::refused && cause.system_errno() == ECONNREFUSED;
}

}  // namespace

task<result<join_record>> dial_and_join(loop_core& loop, const scheme_transport& transport,
                                        ip_address peer, const link_settings& settings,
                                        handshake& talk, std::function<join_record()> own) {
  const endpoint there{peer};
  auto dialling = transport.dial(loop, there, settings, talk);
  auto opened = co_await dialling;
  if (const auto attached = talk.attach(std::move(opened)); !attached)
    co_return failure(attached.error());
  talk.send(frame_type::join, encode(own()));
  const auto reply = co_await talk.next();
  if (!reply) co_return failure(reply.error());
  if (reply->header.type == frame_type::rejection) co_return failure(errc::rejected);
  if (reply->header.type != frame_type::joined) co_return failure(not_rdmio());
  co_return decode_join(reply->payload);
}

path_search::path_search(loop_core& loop, const join_listener& own, order given, continuation ended)
    : loop_(loop),
      transport_(transport_of(own.scheme())),
      dials_beside_fabric_(own.scheme() == url_scheme::verbs),
      settings_(own.settings()),
      order_(std::move(given)),
      ended_(ended) {
  // Routing might pick another card.
  settings_.source = own.local();
}

result<void> path_search::start() noexcept {
  if (start_dialling() && watching_.start(
                              loop_, [this] { return keep_watch(); },
                              continuation::to<&path_search::watch_ended>(this)))
    return {};
  return failure(out_of_memory());
}

result<void> path_search::give_up_attempt(std::uint64_t number) noexcept {
  if (is_linked() && number == order_.record.attempt && !start_dialling())
    return failure(out_of_memory());
  return {};
}

bool path_search::start_dialling() noexcept {
  dialling_.stop();
  talk_.reset();
  ++attempts_;
  return dialling_.start(
      loop_, [this] { return keep_dialling(); },
      continuation::to<&path_search::dialling_ended>(this));
}

void path_search::end(background_task<join_record>& first) noexcept {
  outcome_ = first.take();
  dialling_.stop();
  watching_.stop();
  const continuation ended = ended_;
  ended();
}

task<result<join_record>> path_search::keep_dialling() {
  bool refused = false;
  time_point last_dialled = loop_.now();
  const time_point refusals_count_from =
      loop_.now() + (dials_beside_fabric_ && !order_.is_client ? wait_for_client : duration());
  for (back_off pauses(first_redial_pause, longest_redial_pause, loop_.now());;) {
    auto answer = co_await dial_once();
    if (answer ? order_.is_client : answer.error() == errc::no_device) co_return answer;
    // Twice, since on iWARP a request that fails half way looks the same.
    const bool nobody = !answer && nobody_listens_there(answer.error());
    if ((std::exchange(refused, nobody) && nobody && loop_.now() >= refusals_count_from) ||
        (!answer && answer.error() == errc::rejected))
      co_return failure(peer_disconnected());
    if (answer || answer.error() != errc::no_resources) last_dialled = loop_.now();
    if (!answer && loop_.now() - last_dialled > longest_shortage)
      co_return failure(
          in_context(order_.cause.message() + "; it cannot be replaced", answer.error()));
    answered_ |= answer.has_value();
    if (!answer) last_failure_ = answer.error();
    talk_.reset();
    ++attempts_;
    // A client that has answered needs time to dial.
    static_cast<void>(co_await loop_.sleep(
        answer ? std::min(longest_redial_pause, settings_.peer_timeout / 4) : pauses.next()));
  }
}

task<result<join_record>> path_search::dial_once() {
  talk_ = std::make_unique<handshake>(loop_, settings_);
  auto joining = dial_and_join(loop_, transport_, order_.peer, settings_, *talk_, [this] {
    if (order_.is_client) ++order_.record.attempt;
    return order_.record;
  });
  auto answer = co_await joining;
  if (answer) answer->attempt = order_.record.attempt;
  co_return answer;
}

task<result<join_record>> path_search::keep_watch() {
  const duration step = settings_.peer_timeout / watch_steps;
  const duration unwatched = std::min(unwatched_start, step / 4);
  static_cast<void>(co_await loop_.sleep(unwatched));
  duration left = order_.patience - unwatched;
  bool was_alive = false;
  // At least once, since a peer that has stopped its queue pair is silent too.
  do {
    const time_point began = loop_.now();
    const bool was_linked = is_linked();
    const bool alive = (co_await watch_for(step)).value_or(false);
    // After a pause of our own, the answer may be waiting unseen.
    if (!alive && loop_.now() - began > step + step / 2) {
      left = std::max(left, step);
      continue;
    }
    // A link may have failed at a peer that is stopped. And a request may have been lost, which the
    // kernel is slow to repeat.
    const bool stale = is_linked() ? !alive && was_linked : alive && !was_alive;
    if (stale && !start_dialling()) co_return failure(out_of_memory());
    was_alive = alive;
    left = alive ? steps_of_patience * step : left - step;
  } while (left >= step);
  const error& cause = order_.cause;
  co_return failure(error(cause.kind(),
                          cause.message() +
                              "; no new queue pair has reached the peer within peer_timeout" +
                              (last_failure_ ? " (" + last_failure_->message() + ")" : ""),
                          cause.system_errno()));
}

/// Whether the peer has shown within `span` that it lives: by answering, or, if it is stopped, by
/// its card or its kernel answering for it while a request waits.
task<result<bool>> path_search::watch_for(duration span) {
  const time_point until = loop_.now() + span;
  const std::uint64_t attempt = attempts_;
  const bool linked = is_linked();
  bool refused = false;
  if (linked) {
    talk_->probe_peer();
  } else if (!dials_beside_fabric_ || order_.cause.system_errno() != ETIMEDOUT) {
    // An answer over another network says nothing about a fabric that has fallen silent.
    handshake unused(loop_, settings_);
    const endpoint nobody{order_.peer.with_port(0)};
    auto knocking = transport_.dial(loop_, nobody, settings_, unused).timeout(span);
    const auto knocked = co_await knocking;
    refused = !knocked && nobody_listens_there(knocked.error());
  }
  static_cast<void>(co_await loop_.sleep(until - loop_.now()));
  if (std::exchange(answered_, false)) co_return true;
  if (attempt != attempts_ || !talk_) co_return false;
  co_return talk_->has_link() ? linked && talk_->probe_peer() : refused;
}

}  // namespace rdmio::detail
