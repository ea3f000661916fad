#include "connection/failover/route_trial.hpp"

#include "base/back_off.hpp"

namespace rdmio::detail {
namespace {

constexpr duration first_redial_pause = std::chrono::milliseconds(2);
/// Well within the second in which a peer's death must be noticed.
constexpr duration longest_redial_pause = std::chrono::milliseconds(250);
/// An end that lacks the resources to dial would not notice that the peer has died.
constexpr duration longest_shortage = std::chrono::milliseconds(400);
/// In a row. On iWARP a request that fails half way looks like one.
constexpr int refusals_of_the_dead = 4;
/// A firewall may refuse the server's dials and let the client's through.
constexpr duration wait_for_client = std::chrono::milliseconds(400);
/// A route that has just been probed answers a `join` in less, unless it has failed since.
constexpr duration longest_turn = std::chrono::milliseconds(250);
constexpr duration turn_poll = std::chrono::milliseconds(5);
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

route_trial::route_trial(loop_core& loop, search_terms& terms, const join_route& route,
                         continuation changed) noexcept
    : loop_(loop),
      terms_(terms),
      route_(route),
      dials_beside_fabric_(route.own->scheme == url_scheme::verbs) {
  changed_.next = changed;
}

bool route_trial::start() noexcept {
  return start_dialling() && watching_.start(
                                 loop_, [this] { return keep_watch(); },
                                 continuation::to<&route_trial::watch_ended>(this));
}

bool route_trial::give_up_attempt(std::uint64_t number) noexcept {
  return outcome_ || terms_.joining != this || number != terms_.own.record.attempt ||
         start_dialling();
}

void route_trial::hang_up() noexcept {
  if (terms_.joining == this) terms_.joining = nullptr;
  talk_.reset();
  ++dials_;
}

bool route_trial::start_dialling() noexcept {
  dialling_.stop();
  hang_up();
  return dialling_.start(
      loop_, [this] { return keep_dialling(); },
      continuation::to<&route_trial::dialling_ended>(this));
}

void route_trial::end(background_task<join_record>& first) noexcept {
  outcome_ = first.take();
  dialling_.stop();
  watching_.stop();
  if (!*outcome_) hang_up();
  changed_.unlink();
  const continuation changed = changed_.next;
  changed();
}

task<result<join_record>> route_trial::keep_dialling() {
  int refusals = 0;
  time_point last_dialled = loop_.now();
  const time_point refusals_count_from =
      loop_.now() + (dials_beside_fabric_ && !terms_.is_client ? wait_for_client : duration());
  for (back_off pauses(first_redial_pause, longest_redial_pause, loop_.now());;) {
    auto answer = co_await dial_once();
    if (answer ? terms_.is_client : answer.error() == errc::no_device) co_return answer;
    refusals = !answer && nobody_listens_there(answer.error()) ? refusals + 1 : 0;
    if ((refusals >= refusals_of_the_dead && loop_.now() >= refusals_count_from) ||
        (!answer && answer.error() == errc::rejected))
      co_return failure(peer_disconnected());
    if (answer || answer.error() != errc::no_resources) last_dialled = loop_.now();
    if (!answer && loop_.now() - last_dialled > longest_shortage)
      co_return failure(
          in_context(terms_.cause.message() + "; it cannot be replaced", answer.error()));
    answered_ |= answer.has_value();
    if (!answer) last_failure_ = answer.error();
    hang_up();
    // A client that has answered needs time to dial.
    static_cast<void>(co_await loop_.sleep(
        answer ? std::min(longest_redial_pause, route_.own->settings.peer_timeout / 4)
               : pauses.next()));
  }
}

task<result<join_record>> route_trial::dial_once() {
  talk_ = std::make_unique<handshake>(loop_, route_.own->settings);
  auto dialling = dial(loop_, route_, *talk_);
  auto step = co_await dialling;
  if (step && terms_.is_client) step = co_await take_turn();
  if (!step) co_return failure(step.error());
  auto joining = join(route_, *talk_, join_kind::path, terms_.own);
  auto answer = co_await joining;
  if (answer) answer->attempt = terms_.own.record.attempt;
  co_return answer;
}

/// The server takes each later attempt in place of an earlier one, so only the last may succeed.
task<result<void>> route_trial::take_turn() {
  if (terms_.has_several) {
    auto probing = join(route_, *talk_, join_kind::probe, terms_.own);
    if (const auto works = co_await probing; !works) co_return failure(works.error());
  }
  while (terms_.joining != nullptr && loop_.now() - terms_.joining_since < longest_turn)
    static_cast<void>(co_await loop_.sleep(turn_poll));
  if (terms_.joining != nullptr && !terms_.joining->start_dialling())
    co_return failure(out_of_memory());
  terms_.joining = this;
  terms_.joining_since = loop_.now();
  ++terms_.own.record.attempt;
  co_return {};
}

task<result<join_record>> route_trial::keep_watch() {
  const duration step = route_.own->settings.peer_timeout / watch_steps;
  const duration unwatched = std::min(unwatched_start, step / 4);
  static_cast<void>(co_await loop_.sleep(unwatched));
  duration left = terms_.patient_until - loop_.now();
  bool was_alive = false;
  // It looks at least once, since a peer that has stopped its queue pair is silent too.
  for (;;) {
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
    out_of_patience_ = left < step;
    if (out_of_patience_ && !changed_.linked()) loop_.make_ready(changed_);
  }
}

/// Whether the peer has shown within `span` that it lives: by answering, or, if it is stopped, by
/// its card or its kernel answering for it while a request waits.
task<result<bool>> route_trial::watch_for(duration span) {
  const time_point until = loop_.now() + span;
  const std::uint64_t dials = dials_;
  const bool linked = is_linked();
  host_answers_ = false;
  if (linked) {
    talk_->probe_peer();
  } else if (!dials_beside_fabric_ || terms_.cause.system_errno() != ETIMEDOUT) {
    // An answer over another network says nothing about a fabric that has fallen silent.
    handshake unused(loop_, route_.own->settings);
    auto knocking = dial(loop_, {route_.own, route_.peer.with_port(0)}, unused).timeout(span);
    const auto knocked = co_await knocking;
    host_answers_ = !knocked && nobody_listens_there(knocked.error());
  }
  static_cast<void>(co_await loop_.sleep(until - loop_.now()));
  if (std::exchange(answered_, false)) co_return true;
  if (dials != dials_ || !talk_) co_return false;
  co_return talk_->has_link() ? linked && talk_->probe_peer() : host_answers_;
}

}  // namespace rdmio::detail
