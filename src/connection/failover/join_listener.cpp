#include "connection/failover/join_listener.hpp"

#include <random>

#include "connection/opening/handshake.hpp"
#include "loop/background_task.hpp"
#include "wire/rail_codec.hpp"

namespace rdmio::detail {
namespace {

/// Finding the cards takes several system calls for each address.
constexpr duration survey_interval = std::chrono::seconds(10);
constexpr duration survey_interval_after_failure = std::chrono::seconds(1);
/// So that one `addresses` frame names them all, and the fallback.
constexpr std::size_t most_endpoints = join_addresses::most_entries - 1;
constexpr std::ptrdiff_t most_endpoints_of_a_card = 2;

bool is_same_card(const card_address& one, const card_address& other) noexcept {
  return one.device.empty() ? one.interface == other.interface
                            : one.device == other.device && one.port == other.port;
}

}  // namespace

struct join_listener::registry final : service {
  explicit registry(loop_core& /*loop*/) noexcept {}

  list<join_listener> listeners;
};

/// A caller, until it has said which connection it is for.
struct join_listener::attempt final : path_key_finder {
  attempt(const join_endpoint& where, std::unique_ptr<arrival> caller) noexcept
      : listener(where.owner),
        here(where),
        client(std::move(caller)),
        talk(listener.loop_, here.settings) {}
  virtual ~attempt() = default;

  const path_key* find_key(const path_key::name& id) noexcept override {
    const auto found = listener.keys_.find(id);
    if (found == listener.keys_.end()) return nullptr;
    proven = found->second.token;
    return &found->second.key;
  }

  /// It fails if there is nothing more to do.
  task<result<join_record>> read_join() {
    auto opened = co_await client->open(listener.loop_, here.settings, talk);
    if (const auto attached = talk.attach(std::move(opened)); !attached)
      co_return failure(attached.error());
    talk.secure({.finder = this});
    for (;;) {
      const auto frame = co_await next(frame_type::join);
      const auto said = frame ? decode_join(frame->payload) : failure(frame.error());
      if (said && here.settings.secured && said->token != proven)
        co_return failure(errc::access_denied);
      const join_target* const target = said ? listener.find(said->token) : nullptr;
      const auto kind = frame ? static_cast<join_kind>(frame->header.flags) : join_kind::path;
      if (target == nullptr || kind == join_kind::path) co_return said;
      if (talk.is_for_bulk()) co_return failure(not_rdmio());
      talk.send(frame_type::joined, encode(target->record(), frame->payload.size()));
      if (kind != join_kind::rail) continue;
      auto opening = open_rail(*said);
      const auto taken = co_await opening;
      co_return failure(taken ? error(errc::closed) : taken.error());
    }
  }

  task<result<void>> open_rail(join_record said) {
    const auto frame = co_await next(frame_type::hello);
    const auto greeting = frame ? decode_hello(frame->payload) : failure(frame.error());
    if (!greeting) co_return failure(greeting.error());
    join_target* const target = listener.find(said.token);
    co_return target != nullptr ? target->on_rail(talk, here, said, *greeting)
                                : failure(errc::closed);
  }

  /// With room for the answer.
  task<result<setup_frame>> next(frame_type wanted) {
    auto frame = co_await talk.next();
    if (!frame) co_return frame;
    if (frame->header.type != wanted) co_return failure(not_rdmio());
    if (const auto ready = co_await talk.room(); !ready) co_return failure(ready.error());
    co_return frame;
  }

  task<result<join_record>> read_in_time() {
    co_return co_await read_join().timeout(listener.settings_.peer_timeout);
  }

  void ended() noexcept { listener.conclude(*this); }

  join_listener& listener;
  const join_endpoint& here;
  std::list<attempt>::iterator place;
  std::unique_ptr<arrival> client;
  /// Of the connection whose key the link has been opened with.
  std::optional<join_token> proven;
  handshake talk;
  background_task<join_record> reading;
};

result<ip_address> address_in(const std::string& url_text) {
  const auto parsed = parse_url(url_text);
  if (!parsed) return failure(parsed.error());
  if (const auto address = ip_address::from_literal(parsed->host, parsed->port)) return *address;
  return failure(errc::io_error, "cannot read the address of " + url_text);
}

void join_endpoint::on_arrival(std::unique_ptr<arrival> client) noexcept {
  owner.admit(*this, std::move(client));
}

void join_endpoint::on_broken(error cause) noexcept {
  port = 0;
  owner.on_broken(std::move(cause));
}

join_listener::join_listener(loop_core& loop, link_settings settings) noexcept
    : loop_(loop), settings_(std::move(settings)) {
  tell_later_.next = continuation::to<&join_listener::tell_of_change>(this);
}

join_listener::~join_listener() = default;

result<std::shared_ptr<join_listener>> join_listener::find_or_start(loop_core& loop,
                                                                    const link_description& first,
                                                                    const link_settings& settings) {
  const auto local = address_in(first.local_address);
  if (!local) return failure(local.error());
  card_address place;
  place.address = local->with_port(0);
  place.device = first.transport.device;
  place.port = first.port;
  list<join_listener>& all = loop.use<registry>().listeners;
  for (join_listener* each = all.first(); each != nullptr; each = all.after(*each)) {
    const join_endpoint& own = each->endpoints_.front();
    if (own.works() && own.scheme == first.scheme && own.at.address == place.address &&
        own.at.device == place.device && own.at.port == place.port && each->settings_ == settings)
      return each->shared_from_this();
  }
  auto made = std::make_shared<join_listener>(loop, settings);
  if (const auto started = made->start(made->add_endpoint(first.scheme, place)); !started)
    return failure(started.error());
  all.push_back(*made);
  return made;
}

join_endpoint& join_listener::add_endpoint(url_scheme scheme, card_address place) {
  link_settings pinned = settings_;
  pinned.device_name = place.device;
  pinned.port = place.port;
  pinned.source = place.address;
  return endpoints_.emplace_back(*this, scheme, std::move(place), std::move(pinned));
}

result<void> join_listener::start(join_endpoint& each) {
  endpoint at;
  result<std::unique_ptr<acceptor>> started = failure(errc::address_in_use);
  for (int tries = most_tries_for_a_port;
       tries > 0 && !started && started.error() == errc::address_in_use; --tries) {
    at.address = each.at.address;
    started = transport_of(each.scheme).listen(loop_, at, false, each.settings, each);
  }
  if (!started) return failure(started.error());
  each.listening = std::move(*started);
  each.port = at.address.port();
  return {};
}

/// Returns whether there is one more endpoint that works.
bool join_listener::start_on(card_address place) {
  join_endpoint* known = nullptr;
  place.card = 1;
  for (const join_endpoint& each : endpoints_)
    place.card = std::max(place.card, static_cast<std::uint8_t>(each.at.card + 1));
  for (join_endpoint& each : endpoints_) {
    if (each.fallback) continue;
    const bool same_address = each.at.address == place.address;
    if (!is_same_card(each.at, place) && !(same_address && place.device.empty())) continue;
    place.card = each.at.card;
    each.at.gigabits = place.gigabits;
    if (same_address) known = &each;
  }
  const auto siblings = std::ranges::count_if(endpoints_, [&](const join_endpoint& each) {
    return !each.fallback && each.at.card == place.card && each.works();
  });
  const bool has_room = settings_.rails > 1 && endpoints_.size() < most_endpoints &&
                        siblings < most_endpoints_of_a_card &&
                        place.address.family() == endpoints_.front().at.address.family();
  if (known != nullptr) known->at = place;
  if (known != nullptr ? known->works() : !has_room) return false;
  if (known == nullptr) known = &add_endpoint(endpoints_.front().scheme, std::move(place));
  return start(*known).has_value();
}

void join_listener::listen_on_all() noexcept {
  if (!looked_at_ || loop_.recent_time() - *looked_at_ >= survey_interval) look_again();
}

void join_listener::look_again() noexcept {
  looked_at_ = loop_.now();
  bool changed = false;
  had_memory([&] {
    const join_endpoint& first = endpoints_.front();
    auto found = transport_of(first.scheme)
                     .addresses(loop_, settings_, first.at.address)
                     .value_or(std::vector<card_address>());
    // So that the first's interface is known before its other addresses come.
    const auto own = std::ranges::find(found, first.at.address, &card_address::address);
    if (own != found.end()) std::rotate(found.begin(), own, own + 1);
    for (card_address& each : found) changed |= start_on(std::move(each));
  });
  if (changed && !tell_later_.linked()) loop_.make_ready(tell_later_);
  const auto has_failed = [](const join_endpoint& each) { return each.listening && !each.works(); };
  if (std::ranges::any_of(endpoints_, has_failed)) {
    look_timer_.start(loop_, survey_interval_after_failure,
                      continuation::to<&join_listener::look_again>(this));
  }
}

const join_endpoint* join_listener::listen_on_tcp(const ip_address& local) noexcept {
  const auto known = std::ranges::find_if(endpoints_, [&](const join_endpoint& each) {
    return each.fallback && each.at.address == local;
  });
  join_endpoint* own = known != endpoints_.end() ? &*known : nullptr;
  had_memory([&] {
    if (own == nullptr) own = &add_endpoint(url_scheme::tcp, {{local, std::nullopt}});
    own->fallback = true;
    if (local.is_wildcard()) own->settings.source.reset();
    if (!own->works()) static_cast<void>(start(*own));
  });
  return own != nullptr && own->works() ? own : nullptr;
}

void join_listener::admit(const join_endpoint& here, std::unique_ptr<arrival> client) noexcept {
  // A connection has few callers at a time, so more are mostly those that have given up.
  if (attempts_.size() >= (2 * targets_.size() + 16) * endpoints_.size()) attempts_.pop_front();
  if (!had_memory([&] { attempts_.emplace_back(here, std::move(client)); })) return;
  attempt& added = attempts_.back();
  added.place = std::prev(attempts_.end());
  if (!added.reading.start(
          loop_, [&] { return added.read_in_time(); }, continuation::to<&attempt::ended>(&added)))
    attempts_.pop_back();
}

void join_listener::on_broken(error cause) noexcept {
  last_failure_ = std::move(cause);
  if (!tell_later_.linked()) loop_.make_ready(tell_later_);
  look_timer_.start(loop_, survey_interval_after_failure,
                    continuation::to<&join_listener::look_again>(this));
}

void join_listener::tell_of_change() noexcept {
  const auto self = weak_from_this().lock();
  list<join_target> untold;
  untold.append(in_order_);
  while (!untold.empty()) {
    join_target& next = untold.pop_front();
    in_order_.push_back(next);
    next.on_endpoints_changed(last_failure_);
  }
}

join_target* join_listener::find(const join_token& token) const noexcept {
  const auto found = targets_.find(token);
  return found != targets_.end() && found->second != nullptr && found->second->linked()
             ? found->second
             : nullptr;
}

void join_listener::conclude(attempt& heard) noexcept {
  // The last connection may end meanwhile.
  const auto self = weak_from_this().lock();
  if (const auto said = heard.reading.take()) {
    if (join_target* const target = find(said->token)) {
      target->on_join(heard.talk, heard.here, *said);
    } else {
      heard.talk.send(frame_type::rejection, {});
    }
  }
  attempts_.erase(heard.place);
}

result<join_ticket> join_ticket::issue(loop_core& loop, const link_description& first,
                                       const link_settings& settings) {
  auto listener = join_listener::find_or_start(loop, first, settings);
  if (!listener) return failure(in_context("cannot listen for new paths", listener.error()));
  join_ticket made;
  std::random_device entropy;
  for (std::uint64_t& half : made.token_) half = std::uint64_t{entropy()} << 32 | entropy();
  (*listener)->targets_.emplace(made.token_, nullptr);
  made.listener_ = std::move(*listener);
  return made;
}

void join_ticket::demand(const path_key& key) {
  listener_->keys_.emplace(key.id, join_listener::keyed_token{key, token_});
  key_name_ = key.id;
}

join_ticket::~join_ticket() {
  if (listener_ && key_name_) listener_->keys_.erase(*key_name_);
  if (listener_) listener_->targets_.erase(token_);
}

}  // namespace rdmio::detail
