#include "api/listener_core.hpp"

#include <algorithm>

#include "api/connection_access.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/opening/listening.hpp"
#include "connection/stats/stats_registry.hpp"
#include "loop/frame_reserve.hpp"

namespace rdmio::detail {
namespace {

/// A full backlog refuses a client once the program has accepted none for this long.
constexpr duration accept_patience = std::chrono::milliseconds(10);

/// When descriptors run out, handshakes that have taken this long make way, so many at a time.
constexpr duration slow_handshake = std::chrono::milliseconds(250);
constexpr int evictions_at_once = 64;

std::unexpected<error> reject(handshake& talk, rejection_kind why, std::string_view reason = {}) {
  talk.send(frame_type::rejection, view_of(reason), static_cast<std::uint8_t>(why));
  return failure(in_context(talk.description().peer_address,
                            decode_rejection(static_cast<std::uint8_t>(why), view_of(reason))));
}

/// Sends those that fit a frame, from number `first` on. Returns how many that makes in all.
std::size_t send_routes(handshake& talk, const routes& offered, std::size_t first) {
  const auto here = parse_url(talk.description().local_address);
  const std::size_t end = std::min(first + max_routes, offered.entries.size());
  routes part{offered.listener_id, {}};
  for (std::size_t i = first; i < end; ++i) {
    route& entry = part.entries.emplace_back(offered.entries[i]);
    const auto address = parse_url(entry.text);
    entry.dialled = here && address && address->host == here->host;
  }
  talk.send(frame_type::routes, encode(part), end < offered.entries.size() ? more_routes : 0);
  return end;
}

verdict judge(const listen_settings& settings, const handshake& talk, const hello& client) {
  const link_description& path = talk.description();
  if (!settings.filter) return verdict::accept(settings.greeting);
  const std::string identity = talk.peer_identity();
  verdict answer =
      settings.filter({path.peer_address, client.greeting, path.transport.kind, identity});
  if (answer.accepted && !answer.reply.empty() && !talk.can().greetings)
    return verdict::reject(
        talk.can().lacking("cannot carry the reply of the server's filter").message());
  if (answer.reply.size() <= max_greeting_size) return answer;
  return verdict::reject("the server's reply has " + format_size(answer.reply.size()) +
                         ", and the limit is " + format_size(max_greeting_size));
}

}  // namespace

result<listener> listener_core::start(loop& owner, listen_settings settings) {
  auto joined = join(owner, std::make_shared<listener_group>(std::move(settings)));
  if (!joined) return joined;
  listener_core& first = *joined->core_;
  auto started = start_listening(core_of(owner), first.group_->settings, first);
  if (!started) return failure(started.error());
  first.acceptors_ = std::move(started->acceptors);
  first.group_->address = std::move(started->address);
  first.group_->addresses = std::move(started->addresses);
  first.group_->offered = std::move(started->offered);
  first.group_->meeting = started->meeting;
  return joined;
}

result<listener> listener_core::join(loop& owner, std::shared_ptr<listener_group> group) {
  auto core = std::make_unique<listener_core>(owner, std::move(group));
  if (const auto joined = core->group_->join(
          {.loop = owner.handle(), .listener = core->self_, .ended = &core->group_ended_});
      !joined)
    return failure(joined.error());
  return listener(std::move(core));
}

listener_core::listener_core(loop& owner, std::shared_ptr<listener_group> group)
    : loop_(&owner), group_(std::move(group)), self_(std::make_shared<listener_core*>(this)) {
  core_of(owner).attach(*this);
  group_ended_.bind(core_of(owner), continuation::to<&listener_core::follow_group>(this));
}

bool listener_core::submit(accept_operation& added) noexcept {
  if (!ready_.empty()) {
    added.outcome = std::move(ready_.front());
    ready_.pop_front();
    ++accepted_;
  } else if (ending_) {
    added.refuse(*ending_);
  } else {
    return accept_operation::wait_on(waiting_, added);
  }
  served_.push_back(added);
  return true;
}

void listener_core::take_back(accept_operation& gone) noexcept {
  result<connection> spare = std::move(gone.outcome);
  for (auto* next = served_.after(gone); spare && next != nullptr; next = served_.after(*next))
    std::swap(spare, next->outcome);
  if (spare && had_memory([&] { ready_.push_front(std::move(*spare)); })) serve();
}

void listener_core::serve() noexcept {
  while (!waiting_.empty() && (!ready_.empty() || ending_)) {
    accept_operation& first = waiting_.front();
    submit(first);
    first.complete(*home());
  }
}

void listener_core::close() noexcept {
  *self_ = nullptr;
  group_->leave(self_);
  const error cause(errc::closed, "the listener is closed");
  if (!acceptors_.empty()) group_->end(cause);
  ready_.clear();
  run_dry(cause);
  group_ended_.revoke();
  while (!served_.empty()) served_.pop_front();
}

void listener_core::follow_group() noexcept { run_dry(group_->ending()); }

void listener_core::run_dry(const error& cause) noexcept {
  ending_ = cause;
  acceptors_.clear();
  attempts_.clear();
  serve();
}

void listener_core::loop_ending() noexcept {
  close();
  loop_ = nullptr;
}

void listener_core::on_arrival(std::unique_ptr<arrival> client) noexcept {
  const auto chosen = group_->next(client->kind());
  if (chosen.listener == self_ || chosen.is_swamped()) return admit(std::move(client));
  chosen.post([client = std::move(client)](listener_core& member) mutable {
    member.admit(std::move(client));
  });
}

void listener_core::on_exhausted() noexcept {
  group_->post_to_all([](listener_core& member) { member.drop_slow_handshakes(); });
}

void listener_core::drop_slow_handshakes() noexcept {
  const time_point cut_off = loop_->now() - slow_handshake;
  for (int left = evictions_at_once;
       left > 0 && !attempts_.empty() && attempts_.front().since <= cut_off; --left) {
    attempts_.pop_front();
  }
}

void listener_core::on_broken(error cause) noexcept {
  // It carries on with its other transports and addresses.
  if (++broken_acceptors_ == acceptors_.size())
    group_->end(in_context("no longer listening on ", group_->address, cause));
}

void listener_core::admit(std::unique_ptr<arrival> client) noexcept {
  if (ending_) return;
  if (frame_reserve::is_low()) return client->refuse(out_of_memory());
  if (attempts_.size() >= std::clamp(16 * group_->settings.backlog, 1024U, 65'536U))
    attempts_.pop_front();
  std::list<attempt> added;
  const bool started = had_memory([&] {
    home()->use<stats_registry>();
    task_group& work = added.emplace_back(*loop_).work;
    work.spawn(run_attempt(std::move(client), added.begin()));
  });
  if (started) return attempts_.splice(attempts_.end(), added);
  if (client) client->refuse(out_of_memory());
}

task<> listener_core::run_attempt(std::unique_ptr<arrival> client,
                                  std::list<attempt>::iterator entry) {
  // The filter may destroy the listener.
  const listener_ref self = self_;
  const std::shared_ptr<listener_group> group = group_;
  loop_core& owner = *home();
  result<void> shaken = failure(out_of_memory());
  try {
    shaken = co_await shake_hands(*client).timeout(group->settings.handshake_timeout);
  } catch (const std::bad_alloc&) {
    client->refuse(shaken.error());
  }
  if (!shaken) owner.use<stats_registry>().handshake_failed(group->address, shaken.error());
  if (*self == nullptr) co_return;
  // Slow handshakes may be what holds the pool.
  const bool exhausted = !shaken && shaken.error() == errc::no_resources;
  if (exhausted) on_exhausted();
  attempts_.erase(entry);
}

task<result<void>> listener_core::shake_hands(arrival& client) {
  const link_settings& settings = group_->settings.link;
  handshake talk(*home(), settings);
  if (group_->meeting) talk.set_meeting_point({*group_->meeting});
  auto opened = co_await client.open(*home(), settings, talk);
  if (auto attached = talk.attach(std::move(opened)); !attached) co_return attached;
  talk.secure({.own = settings.own_credentials});
  if (const auto implied = talk.implied_hello()) {
    auto deciding = decide(talk, *implied);
    co_return co_await deciding;
  }

  auto frame = co_await talk.next();
  for (std::size_t told = 0; frame && frame->header.type == frame_type::survey &&
                             told < group_->offered.entries.size();) {
    if (const auto ready = co_await talk.room(); !ready) co_return failure(ready.error());
    if (const auto spoken = check_survey(frame->payload); !spoken)
      co_return reject(talk, rejection_kind::other_version, spoken.error().message());
    told = send_routes(talk, group_->offered, told);
    frame = co_await talk.next();
    // An auto:// client hangs up on each path that it does not take.
    if (!frame && frame.error() == errc::refused) co_return {};
  }
  if (!frame) co_return failure(in_context(talk.description().peer_address, frame.error()));
  if (frame->header.type == frame_type::tls) {
    talk.send(frame_type::rejection, {}, std::to_underlying(rejection_kind::has_no_credentials));
    co_return failure(
        errc::access_denied,
        talk.description().peer_address + ": the client has credentials, and this end has none");
  }
  // It may have come before the link could be asked what it is for.
  const bool greets = frame->header.type == frame_type::hello && !talk.is_for_bulk();
  const auto said = greets ? decode_hello(frame->payload) : failure(not_rdmio());
  if (!said && said.error() == errc::unsupported)
    co_return reject(talk, rejection_kind::other_version, said.error().message());
  if (!said) co_return failure(in_context(talk.description().peer_address, said.error()));
  const auto ready = co_await talk.room();
  if (!ready) co_return failure(ready.error());
  auto deciding = decide(talk, *said);
  co_return co_await deciding;
}

task<result<void>> listener_core::decide(handshake& talk, hello client) {
  const listen_settings& settings = group_->settings;
  if (settings.address.scheme == url_scheme::automatic &&
      !allows(settings.link.transports, talk.description().transport.kind)) {
    co_return reject(talk, rejection_kind::transport_forbidden);
  }
  // In a crowd, handshakes can end faster than even an eager program gets to its accepts.
  while (ready_.size() >= settings.backlog) {
    const std::uint64_t accepted = accepted_;
    const auto waited = co_await loop_->sleep(accept_patience);
    if (!waited) co_return waited;
    if (accepted_ == accepted) co_return reject(talk, rejection_kind::no_room);
  }
  std::list<connection> place(1);

  const listener_ref self = self_;
  loop_core& loop = *home();
  verdict answer;
  try {
    answer = judge(settings, talk, client);
  } catch (const std::bad_alloc&) {
    co_return failure(out_of_memory());
  } catch (...) {
    loop.report(std::current_exception());
    co_return failure(errc::rejected, "the filter has thrown");
  }
  if (!answer.accepted) co_return reject(talk, rejection_kind::by_filter, answer.reply);
  if (*self == nullptr) co_return failure(errc::closed);
  auto opened = talk.welcome(client, std::move(answer.reply));
  if (!opened) co_return failure(opened.error());
  place.front() = connection_access::wrap(std::move(*opened));
  ready_.splice(ready_.end(), place);
  serve();
  co_return {};
}

}  // namespace rdmio::detail
