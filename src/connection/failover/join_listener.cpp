#include "connection/failover/join_listener.hpp"

#include <random>

#include "connection/opening/handshake.hpp"
#include "loop/background_task.hpp"

namespace rdmio::detail {

struct join_listener::registry final : service {
  explicit registry(loop_core& /*loop*/) noexcept {}

  list<join_listener> listeners;
};

/// A caller, until it has said which connection it is for.
struct join_listener::attempt {
  attempt(join_listener& owner, std::unique_ptr<arrival> caller) noexcept
      : listener(owner), client(std::move(caller)), talk(owner.loop_, owner.settings_) {}

  task<result<join_record>> read_join() {
    auto opened = co_await client->open(listener.loop_, listener.settings_, talk);
    if (const auto attached = talk.attach(std::move(opened)); !attached)
      co_return failure(attached.error());
    const auto frame = co_await talk.next();
    if (!frame) co_return failure(frame.error());
    if (frame->header.type != frame_type::join) co_return failure(not_rdmio());
    if (const auto ready = co_await talk.room(); !ready) co_return failure(ready.error());
    co_return decode_join(frame->payload);
  }

  task<result<join_record>> read_in_time() {
    co_return co_await read_join().timeout(listener.settings_.peer_timeout);
  }

  void ended() noexcept { listener.conclude(*this); }

  join_listener& listener;
  std::list<attempt>::iterator place;
  std::unique_ptr<arrival> client;
  handshake talk;
  background_task<join_record> reading;
};

result<ip_address> address_in(const std::string& url_text) {
  const auto parsed = parse_url(url_text);
  if (!parsed) return failure(parsed.error());
  if (const auto address = ip_address::from_literal(parsed->host, parsed->port)) return *address;
  return failure(errc::io_error, "cannot read the address of " + url_text);
}

join_listener::join_listener(loop_core& loop, url_scheme scheme, const ip_address& local,
                             link_settings settings) noexcept
    : loop_(loop), scheme_(scheme), local_(local), settings_(std::move(settings)) {}

join_listener::~join_listener() = default;

result<std::shared_ptr<join_listener>> join_listener::find_or_start(loop_core& loop,
                                                                    url_scheme scheme,
                                                                    const ip_address& local,
                                                                    const link_settings& settings) {
  list<join_listener>& all = loop.use<registry>().listeners;
  for (join_listener* each = all.first(); each != nullptr; each = all.after(*each)) {
    if (each->scheme_ == scheme && each->local_ == local && each->settings_ == settings)
      return each->shared_from_this();
  }
  auto made = std::make_shared<join_listener>(loop, scheme, local, settings);
  endpoint at;
  result<std::unique_ptr<acceptor>> started = failure(errc::address_in_use);
  for (int tries = most_tries_for_a_port;
       tries > 0 && !started && started.error() == errc::address_in_use; --tries) {
    at.address = local;
    started = transport_of(scheme).listen(loop, at, false, made->settings_, *made);
  }
  if (!started) return failure(started.error());
  made->acceptor_ = std::move(*started);
  made->port_ = at.address.port();
  all.push_back(*made);
  return made;
}

void join_listener::on_arrival(std::unique_ptr<arrival> client) noexcept {
  // Each connection has one caller at a time, so more are mostly those that have given up.
  if (attempts_.size() >= 2 * targets_.size() + 16) attempts_.pop_front();
  if (!had_memory([&] { attempts_.emplace_back(*this, std::move(client)); })) return;
  attempt& added = attempts_.back();
  added.place = std::prev(attempts_.end());
  if (!added.reading.start(
          loop_, [&] { return added.read_in_time(); }, continuation::to<&attempt::ended>(&added)))
    attempts_.pop_back();
}

void join_listener::on_broken(error cause) noexcept {
  unlink();
  failure_ = std::move(cause);
  tell_later_.next = continuation::to<&join_listener::tell_of_failure>(this);
  loop_.make_ready(tell_later_);
}

void join_listener::tell_of_failure() noexcept {
  const auto self = weak_from_this().lock();
  while (!in_order_.empty()) in_order_.pop_front().on_listener_lost(*failure_);
}

void join_listener::conclude(attempt& heard) noexcept {
  // The last connection may end meanwhile.
  const auto self = weak_from_this().lock();
  if (const auto said = heard.reading.take()) {
    const auto found = targets_.find(said->token);
    if (found != targets_.end() && found->second != nullptr) {
      found->second->on_join(heard.talk, *said);
    } else {
      heard.talk.send(frame_type::rejection, {});
    }
  }
  attempts_.erase(heard.place);
}

result<join_ticket> join_ticket::issue(loop_core& loop, const link_description& first,
                                       const link_settings& settings) {
  const auto local = address_in(first.local_address);
  auto listener =
      local ? join_listener::find_or_start(loop, first.scheme, local->with_port(0), settings)
            : failure(local.error());
  if (!listener) return failure(in_context("cannot listen for new paths", listener.error()));
  join_ticket made;
  std::random_device entropy;
  for (std::uint64_t& half : made.token_) half = std::uint64_t{entropy()} << 32 | entropy();
  (*listener)->targets_.emplace(made.token_, nullptr);
  made.listener_ = std::move(*listener);
  return made;
}

join_ticket::~join_ticket() {
  if (listener_) listener_->targets_.erase(token_);
}

}  // namespace rdmio::detail
