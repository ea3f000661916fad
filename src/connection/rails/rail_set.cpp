#include "connection/rails/rail_set.hpp"

#include "base/stats_fields.hpp"
#include "connection/opening/handshake.hpp"
#include "connection/rails/rail.hpp"
#include "connection/rails/rail_dialler.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

/// Jobs are striped this long before any rail has opened, so that the first can use them too.
constexpr duration wait_for_first = std::chrono::seconds(2);
constexpr duration reminder_interval = std::chrono::milliseconds(500);

void add_rail_counters(connection_stats& total, const rail& counted) noexcept {
  connection_stats more = counted.core().stats();
  more.errors = 0;
  add_to(total, more);
}

}  // namespace

rail_set::rail_set(connection_context& owner, one_sided& on_path, failover& routes)
    : context_(owner),
      on_path_(on_path),
      routes_(routes),
      stripes_(on_path, *this),
      first_wanted_(owner.loop()->now()) {
  tidy_later_.next = continuation::to<&rail_set::tidy>(this);
  ledger_.open(0, routes.route());
  if (routes.is_client()) dialler_ = std::make_unique<rail_dialler>(*owner.loop(), *this, routes);
}

rail_set::~rail_set() { release(); }

void rail_set::release() noexcept {
  dialler_.reset();
  while (!ended_.empty()) const std::unique_ptr<rail> dropped(&ended_.pop_front());
}

/// A visit may end its rail.
template <class Visit>
void rail_set::for_each_rail(Visit visit) const {
  for (const slot_state& each : slots_) {
    if (each.working) visit(*each.working);
  }
}

bool rail_set::want() noexcept {
  const time_point now = context_.loop()->recent_time();
  if (!last_wanted_ || now - *last_wanted_ >= reminder_interval) {
    last_wanted_ = now;
    routes_.table().ticket().listener().listen_on_all();
    dialler_ ? dialler_->want() : context_.post(frame_type::rails_wanted, 0);
  }
  return working_ > 0 || now - first_wanted_ < wait_for_first;
}

bool rail_set::has_rail_on(const join_route& route) const noexcept {
  bool found = false;
  for_each_rail([&](const rail& each) { found |= each.route().cards() == route.cards(); });
  return found;
}

// Mirrors

void rail_set::mirror(mirrored_bytes original) noexcept {
  if (original.bytes.size < stripe::least_size || original.allowed == rights::none) return;
  if (const gpu* const device = gpu_behind(original.bytes);
      device != nullptr && context_.card() != nullptr)
    original.from_path = context_.card()->distance_to(*device);
  for_each_rail([&](rail& each) { each.mirror(original); });
}

void rail_set::revoke(std::uint64_t id) noexcept {
  for_each_rail([id](rail& each) { each.revoke(id); });
}

void rail_set::cut(std::uint64_t id) noexcept {
  for_each_rail([id](rail& each) { each.cut(id); });
}

bool rail_set::holds(std::uint64_t id) const noexcept {
  bool found = false;
  for_each_rail([&](const rail& each) { found |= each.holds(id); });
  return found;
}

void rail_set::tidy_soon() noexcept {
  if (!tidy_later_.linked() && context_.is_open()) context_.loop()->make_ready(tidy_later_);
}

void rail_set::tidy() noexcept {
  const auto tell_owners = [this](rail& each) {
    while (const auto id = each.take_ended()) on_path_.ours.on_mirror_ended(*id);
  };
  for_each_rail(tell_owners);
  while (!ended_.empty() && context_.is_open()) {
    const std::unique_ptr<rail> gone(&ended_.pop_front());
    tell_owners(*gone);
  }
  if (context_.is_open()) on_path_.output.rendezvous().complete_settled();
}

// Opening

bool rail_set::is_free(rail_id id) const noexcept {
  return id.slot != 0 && !slots_[id.slot].working && own_fences_.of(id.slot) == id.generation &&
         peer_fences_.of(id.slot) == id.generation;
}

std::optional<rail_id> rail_set::free_slot(unsigned taken) const noexcept {
  for (unsigned slot = 1; slot < most_rails; ++slot) {
    const rail_id id{slot, own_fences_.of(slot)};
    if ((taken >> slot & 1) == 0 && is_free(id)) return id;
  }
  return std::nullopt;
}

result<void> rail_set::on_rail(handshake& talk, const join_route& route, rail_id id,
                               const hello& client) {
  // One more, since the client may have a rail on the cards of the path for a moment.
  if (!is_free(id) || working_ >= routes_.table().rails()) return failure(errc::rejected);
  talk.become_rail();
  auto opened = talk.welcome(client, {});
  if (!opened) return failure(opened.error());
  adopt(id, route, std::move(*opened));
  return {};
}

bool rail_set::adopt(rail_id id, const join_route& route, core_ptr opened) noexcept {
  std::unique_ptr<rail>& place = slots_[id.slot].working;
  if (!is_free(id) || !opened->is_open() || !had_memory([&] {
        ledger_.open(id.slot, route);
        place = std::make_unique<rail>(*this, id.slot, route, opened);
      })) {
    if (!place) ledger_.close(id.slot);
    opened.reset();
    give_up(id);
    return false;
  }
  ++working_;
  log(log_level::info, route, "is up");
  stripes_.attach(id.slot, place->core().started_transfers());
  const auto offer = [this](const mirrored_bytes& original) { mirror(original); };
  on_path_.ours.for_each_open(offer);
  on_path_.output.rendezvous().for_each_open(offer);
  return true;
}

void rail_set::give_up(rail_id id) noexcept {
  if (is_free(id)) fence(id.slot, true);
}

// Ending

void rail_set::stop_rail(unsigned slot) noexcept {
  if (slots_[slot].working) slots_[slot].working->core().abort();
}

void rail_set::on_rail_ended(rail& ended, const error& cause) noexcept {
  const unsigned slot = ended.slot();
  const bool on_purpose = cause == errc::closed;
  ended_.push_back(*slots_[slot].working.release());
  --working_;
  add_rail_counters(of_ended_, ended);
  ledger_.close(slot);
  stripes_.detach(slot);
  if (!context_.is_open()) return;
  if (cause == errc::protocol) return context_.fail(cause);
  slots_[slot].lost = {ended.route(), cause, on_purpose};
  tidy_soon();
  fence(slot, on_purpose);
}

void rail_set::fence(unsigned slot, bool on_purpose) noexcept {
  own_fences_.advance(slot);
  context_.post(frame_type::fence, own_fences_.word, on_purpose ? fence_on_purpose : 0);
}

void rail_set::on_fence(std::uint64_t word, bool on_purpose) noexcept {
  const fence_counts told{word};
  for (unsigned slot = 1; slot < most_rails; ++slot) {
    // One frame may have the peer's answer, and its end of the slot's next rail.
    while (context_.is_open() && peer_fences_.of(slot) != told.of(slot)) {
      if ((told.of(slot) - own_fences_.of(slot)) % rail_id::generations > 1)
        return context_.fail(protocol_violation("stopped a rail that it never had"));
      const bool peer_was_first = own_fences_.of(slot) == peer_fences_.of(slot);
      peer_fences_.advance(slot);
      if (peer_was_first && slots_[slot].working) {
        slots_[slot].working->core().lose({errc::peer_lost, "the peer has stopped its end"});
      } else if (peer_was_first) {
        fence(slot, true);
      }
      on_fenced(slot, on_purpose);
    }
  }
}

void rail_set::on_fenced(unsigned slot, bool on_purpose) noexcept {
  stripes_.on_fenced(slot);
  const std::optional<loss> lost = std::exchange(slots_[slot].lost, {});
  if (!lost) return;
  on_purpose |= lost->on_purpose;
  const bool is_needless = on_purpose && lost->route.cards() == routes_.route().cards();
  if (dialler_) dialler_->on_lost(lost->route, on_purpose);
  if (is_needless) return;
  ++context_.counters().failovers;
  had_memory([&] {
    log(on_purpose ? log_level::info : log_level::warning, lost->route,
        on_purpose ? "was stopped to end a transfer" : "is down (" + lost->cause.message() + ')');
  });
}

void rail_set::on_path_moved() noexcept {
  had_memory([this] { ledger_.open(0, routes_.route()); });
  stripes_.on_path_moved();
  if (!dialler_) return;
  for_each_rail([this](const rail& each) {
    if (each.route().cards() == routes_.route().cards()) stop_rail(each.slot());
  });
}

void rail_set::on_routes_changed() noexcept {
  if (dialler_) dialler_->forget_routes();
}

void rail_set::stop() noexcept {
  if (dialler_) dialler_->stop();
  for_each_rail([](const rail& each) { each.core().abort(); });
  tidy_later_.unlink();
}

// Counting

void rail_set::on_moved(unsigned slot, std::size_t bytes) noexcept {
  ledger_.add(slot, bytes);
  want();
}

void rail_set::on_job_ended() noexcept {
  if (const auto total = ledger_.take_report(0)) context_.post(frame_type::moved, *total);
  for_each_rail([this](const rail& each) {
    if (const auto total = ledger_.take_report(each.slot()))
      each.core().post(frame_type::moved, *total, 0);
  });
}

void rail_set::add_counters(connection_stats& total) const noexcept {
  add_to(total, of_ended_);
  for_each_rail([&](const rail& each) { add_rail_counters(total, each); });
}

std::vector<rail_stats> rail_set::list() const {
  return ledger_.list(context_.is_open() && context_.path_is_up());
}

void rail_set::log(log_level level, const join_route& route, std::string_view what) const noexcept {
  context_.loop()->log().add(level, [&] {
    return "connection with " + context_.description().peer_address + ": the rail from " +
               route.describe() + ' ' += what;
  });
}

}  // namespace rdmio::detail
