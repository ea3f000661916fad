#include "campaign/workload.hpp"

#include <rdmio/listener.hpp>

#include <cerrno>

#include "campaign/ballast.hpp"
#include "campaign/credentials.hpp"
#include "campaign/locked_limit.hpp"
#include "campaign/party.hpp"

namespace rdmio::campaign {
namespace {

/// An upper bound on what the simulator charges for one queue of the depths used here.
constexpr std::size_t queue_pair_charge = 96 * kib;
constexpr std::size_t completion_queue_charge = 128 * kib;
/// Each is four times the last. The deepest four connections on one device need a third.
constexpr std::size_t third_completion_queue_charge = 512 * kib;

/// The choices that hold for a whole run.
struct setting {
  setting(std::uint64_t seed, chance& random) {
    cards = {.seed = seed, .devices = sim::two_devices(card_for(seed))};
    if (random.one_in(3)) vary(cards.devices[random.below(2)].profile, random);
    cards.locked_memory_limit =
        random.one_in(8) ? 64 * kib + 16 * kib * random.below(32) : usual_locked_limit;
    if (random.one_in(4)) loops.pool_limit = 16 * kib << random.below(6);
    if (random.one_in(4)) loops.reassembly_budget = 1 + random.below(32 * kib);
    if (random.one_in(3)) loops.receive_budget = random.below(512 * kib);
    loop_count = random.one_in(3) ? 2 : 1;
    one_device = random.one_in(4);
    peer_timeout = random.among<duration>({100ms, 1s, 10s});
    sharing = seed % 4 == 3;
    for (auto& device : cards.devices) device.profile.shared_receive_queues |= seed % 8 == 7;
    uses_memory = !random.one_in(3);
    if (uses_memory && random.one_in(4)) loops.buffer_limit = 64 * kib << random.below(5);
    if (uses_memory && random.one_in(4)) loops.registration_cache = 16 * kib << random.below(6);
    breaks_pairs = random.one_in(2);
    squeezed = uses_memory && random.one_in(2);
    const bool loose_windows = random.one_in(3);
    const bool big_endian = random.one_in(3);
    const bool global_atomics = random.one_in(3);
    for (sim::device& each : cards.devices) {
      each.profile.global_atomics = global_atomics;
      each.profile.enforces_window_bounds = !loose_windows;
      each.profile.big_endian_atomics |= big_endian;
    }
  }

  static void vary(sim::profile& card, chance& random) {
    card.max_inline = random.among({0U, 48U, 96U, 828U});
    card.max_message_size = random.among({4096U, 5000U, 1U << 16, 1U << 30});
    card.purges_on_destroy = random.one_in(2);
    card.flushes_half_filled_receive = card.purges_on_destroy;
    card.after_error =
        random.among({sim::late_post::flushed, sim::late_post::refused, sim::late_post::lost});
  }

  bool memory_is_short() const {
    return cards.locked_memory_limit < usual_locked_limit || loops.pool_limit <= 256 * kib;
  }
  /// For connecting and closing. It outlasts all pauses together.
  duration long_timeout() const { return 6 * peer_timeout; }

  sim::fabric_options cards;
  loop_options loops;
  std::size_t loop_count;
  bool one_device;
  /// Whether most connections ask for a shared receive queue.
  bool sharing;
  bool uses_memory;
  /// Whether something else takes all locked memory now and then.
  bool squeezed;
  /// Whether queue pairs fail under peers that live, which must fail no connection.
  bool breaks_pairs;
  duration peer_timeout;
};

struct couple {
  couple(circumstances& shared, const std::string& number, const connection_options& client_options,
         const connection_options& server_options, bool as_stream)
      : client(shared, "client " + number, client_options, as_stream, server),
        server(shared, "server " + number, server_options, as_stream, client) {}

  party client;
  party server;
};

class workload {
 public:
  workload(std::uint64_t seed, bool tracing)
      : random_(seed),
        setting_(seed, random_),
        scene_(setting_.cards, setting_.loops, setting_.loop_count, tracing) {
    set_locked_limit(setting_.cards.locked_memory_limit);
    shared_.largest_size = random_.one_in(setting_.loops.receive_budget < mib ? 4 : 24)
                               ? 160 * kib
                               : random_.among<std::size_t>({300, 3 * kib, 9 * kib, 20 * kib});
    shared_.uses_memory = setting_.uses_memory;
    shared_.uses_independence = random_.one_in(3);
    shared_.memory_is_short = setting_.memory_is_short();
    if (setting_.uses_memory && random_.one_in(2))
      shared_.largest_size = std::max(shared_.largest_size, 20 * kib);
    scene_.excuses_trespass = [this] {
      return !all_parties(std::not_fn(&party::may_be_trespassed));
    };
    shared_.ending_odds = random_.among<std::size_t>({12, 60, 1000});
    shared_.follow_ups = random_.below(24);
    if (setting_.one_device) scene_.fabric().connect_from("sim0");
    scene_.on_quiet = [this] {
      note_dialling();
      for_each_party(&party::check_while_quiet);
      check_locked_memory();
    };
    scene_.trace("%zu loops, %d devices, peer_timeout %ld ms, locked %zu, pool %zu",
                 setting_.loop_count, setting_.one_device ? 1 : 2, setting_.peer_timeout / 1ms,
                 setting_.cards.locked_memory_limit, setting_.loops.pool_limit);
  }

  ~workload() { end_loops(); }

  std::optional<std::string> run() {
    serve();
    play();
    if (!scene_.problem() && !random_.one_in(8)) wind_down();
    scene_.trace("the loops are destroyed");
    end_loops();
    for_each_party(&party::check_afterwards);
    if (scene_.fabric().live() != sim::object_counts{}) scene_.fail("objects outlive the loops");
    if (scene_.fabric().work().rnr_events != 0) scene_.fail("a packet found no receive");
    return scene_.problem();
  }

 private:
  void end_loops() {
    scene_.excuses_trespass = [] { return true; };
    for_each_party(&party::destroy_frames);
    scene_.end_loops();
  }

  void for_each_party(void (party::*visit)()) {
    for (couple& each : couples_) {
      (each.client.*visit)();
      (each.server.*visit)();
    }
  }

  template <class Test>
  bool all_parties(Test test) const {
    return std::ranges::all_of(
        couples_, [&](const couple& each) { return test(each.client) && test(each.server); });
  }

  connection_options pick_options() {
    // Braces evaluate in order.
    const connection_options options{
        .max_message_size = random_.one_in(8) ? 1 + random_.below(8 * kib) + 500 : 64 * mib,
        .receive_window = random_.among({kib, 3000 + kib, 32 * kib, 4 * mib}),
        .peer_timeout = setting_.peer_timeout * (random_.one_in(4) ? 2 : 1),
        .close_timeout = setting_.long_timeout(),
        .grace_period =
            random_.one_in(4) ? random_.among<duration>({1ms, 50ms}) : setting_.long_timeout(),
        .zero_copy_threshold = random_.among({4 * kib, 4 * kib, 6000 + kib, 128 * kib}),
        .packing = !random_.one_in(4),
        .queue_depth = random_.among({4U, 4U, 5U, 7U, 16U, 64U, 200U}),
        .packet_size = random_.among({2 * kib, 4 * kib, 16 * kib, 64 * kib}),
        .retry_count = random_.among({0U, 3U, 6U, 6U}),
        .read_depth = random_.among({1U, 16U, 255U}),
        .card_atomics = random_.among<std::optional<bool>>({true, true, false, std::nullopt}),
        .shared_receives = setting_.sharing && !random_.one_in(4),
        .shared_keys = !random_.one_in(3)};
    scene_.trace("options: largest %zu, window %zu, packing %d, depth %u, buffers %zu, retries %u",
                 options.max_message_size, options.receive_window, options.packing ? 1 : 0,
                 options.queue_depth, options.packet_size, options.retry_count);
    return with_credentials_for(setting_.cards.seed, options);
  }

  void serve() {
    server_options_ = pick_options();
    listeners_[0] =
        listen(scene_.loop_at(0), "rdma://192.0.2.1:7471",
               {.handshake_timeout = setting_.long_timeout(), .connection = server_options_})
            .value();
    accept(listeners_[0]);
    if (scene_.loop_count() == 1 || random_.one_in(2)) return;
    listeners_[1] = listen(scene_.loop_at(1), listeners_[0].share()).value();
    accept(listeners_[1]);
  }

  void accept(listener& source) {
    ++accepts_;
    source.accept().then([this, &source](result<connection> client) {
      --accepts_;
      if (client) {
        party& server = couples_.at(std::stoul(std::string(client->greeting()))).server;
        server.attach(std::move(*client), scene_.loop_at(&source == listeners_.data() ? 0 : 1));
        accept(source);
      } else if (client.error() == errc::closed ? listening_ : !shared_.faulted()) {
        scene_.fail("accept failed for no reason: " + client.error().message());
      }
    });
  }

  void stop_listening() {
    scene_.trace("the listeners close");
    listening_ = false;
    for (listener& each : listeners_) each.close();
    for (couple& each : couples_) {
      if (!each.server.attached()) each.server.forfeit();
    }
  }

  void dial() {
    const std::string number = std::to_string(couples_.size());
    const connection_options options = pick_options();
    couple& added =
        couples_.emplace_back(shared_, number, options, server_options_, random_.one_in(4));
    const bool hasty = random_.one_in(10);
    loop& home = scene_.loop_at(random_.below(scene_.loop_count()));
    scene_.trace("client %s dials from loop %d", number.c_str(),
                 &home == &scene_.loop_at(0) ? 0 : 1);
    ++dials_;
    ++shared_.dials;
    connect(home, "rdma://192.0.2.1:7471",
            {.greeting = number, .timeout = setting_.long_timeout(), .connection = options})
        .timeout(hasty ? random_.up_to(400us) : duration::max())
        .then([this, &added, &home, hasty](result<connection> opened) {
          --dials_;
          if (opened) return added.client.attach(std::move(*opened), home);
          scene_.trace("%s", opened.error().message().c_str());
          added.client.forfeit();
          dial_timed_out_ |= opened.error() == errc::timed_out;
          // Stopping the card can take the server's welcome with it.
          if (added.server.attached() && (added.server.aborted() || shared_.uses_memory)) return;
          if (!explains_dial(opened.error(), hasty))
            scene_.fail("connect failed for no reason: " + opened.error().message());
        });
  }

  bool explains_dial(const error& failure, bool hasty) const {
    if (shared_.faulted() || shared_.pairs_have_failed) return failure != errc::protocol;
    if (failure == errc::timed_out) return hasty;
    if (failure == errc::refused) return !listening_ || shared_.memory_is_short;
    return failure == errc::no_resources && shared_.memory_is_short;
  }

  void play() {
    const std::size_t steps = 4 + random_.below(setting_.uses_memory ? 60 : 36);
    const std::size_t fault_step = random_.one_in(2) ? random_.below(steps) : steps;
    dial();
    if (!random_.one_in(8)) scene_.run_until([this] { return dials_ == 0; }, 10ms);
    for (std::size_t step = 0; step < steps && !scene_.problem(); ++step) {
      if (step == fault_step || (step > fault_step && random_.one_in(24))) strike();
      if (couples_.size() < 4 && random_.one_in(14)) dial();
      if (listening_ && random_.one_in(200)) stop_listening();
      if (scene_.paused_time() <= 2 * setting_.peer_timeout && random_.one_in(30))
        scene_.pause_second_loop(
            random_.up_to(random_.one_in(2) ? 2 * setting_.peer_timeout : 1ms));
      if (setting_.squeezed && fault_step == steps && random_.one_in(8)) toggle_ballast();
      if (setting_.breaks_pairs && random_.one_in(6)) break_pairs();
      couple& chosen = couples_[random_.below(couples_.size())];
      (random_.one_in(2) ? chosen.client : chosen.server).act();
      if (random_.one_in(2)) scene_.run_for(pick_gap());
      check_locked_memory();
    }
    ballast_.reset();
  }

  /// Replacing a path takes several steps of the connection manager, with pauses between.
  void note_dialling() {
    const sim::fabric& cards = scene_.fabric();
    const std::uint64_t steps = cards.calls("rdma_create_id") + cards.calls("rdma_get_cm_event");
    if (std::exchange(dial_steps_, steps) != steps) last_dial_step_ = scene_.now();
    shared_.replacing_path = shared_.has_lost_paths() && scene_.now() - last_dial_step_ < 20ms;
  }

  /// Sometimes again while the last is being replaced.
  void break_pairs() {
    do {
      const char* const victim = setting_.one_device || random_.one_in(2) ? "sim0" : "sim1";
      scene_.run_for(random_.up_to(random_.among<duration>({0us, 10us, 100us, 400us})));
      if (!scene_.fabric().fail_queue_pair(victim)) continue;
      scene_.trace("a queue pair fails on %s", victim);
      shared_.pairs_have_failed = true;
    } while (random_.one_in(3));
  }

  /// Transfers that cannot register a single page go as frames.
  void toggle_ballast() {
    scene_.trace(ballast_ ? "locked memory comes free" : "all locked memory is taken");
    shared_.memory_is_short = true;
    ballast_ ? ballast_.reset() : void(ballast_.emplace());
  }

  duration pick_gap() {
    // Long enough for liveness probes, and for receive buffers to be given back.
    if (random_.one_in(24)) return random_.up_to(setting_.peer_timeout);
    return random_.up_to(random_.among<duration>({0us, 5us, 30us, 200us, 4ms}));
  }

  void strike() {
    sim::fabric& cards = scene_.fabric();
    const char* const victim = setting_.one_device || random_.one_in(2) ? "sim0" : "sim1";
    const auto fault =
        random_.among<std::string_view>({"call", "call", "named call", "named call", "cut", "port",
                                         "blink", "kill", "remove", "fail-over"});
    scene_.trace("fault: %s on %s", std::string(fault).c_str(), victim);
    if (fault.ends_with("call")) return fail_a_call(fault == "call");
    if (fault == "fail-over") return cards.fail_over(victim);
    shared_.struck = true;
    if (fault == "kill") {
      cards.kill(victim);
      return doom_users_of(victim, !shared_.silenced);
    }
    if (!std::exchange(shared_.silenced, true)) for_each_party(&party::reprieve);
    if (fault == "blink") return blink(victim);
    broken_for_good_ = true;
    if (fault == "cut") cards.cut_link(victim);
    if (fault == "port") cards.port_down(victim);
    if (fault == "remove") cards.remove(victim);
    doom_users_of(victim, false);
  }

  void fail_a_call(bool any) {
    const int number = random_.among({EIO, ENOMEM});
    if (any) return scene_.fabric().fail_call(1 + random_.below(300), number);
    const char* const name =
        random_.among({"ibv_post_send", "ibv_post_send", "ibv_post_recv", "ibv_reg_mr",
                       "ibv_reg_mr", "ibv_alloc_mw", "ibv_req_notify_cq", "ibv_get_cq_event",
                       "ibv_modify_qp", "rdma_get_cm_event", "rdma_disconnect"});
    scene_.trace("%s will fail", name);
    scene_.fabric().fail_call(name, number, 1 + random_.below(6));
  }

  /// A link that comes back may or may not have cost its connections.
  void blink(const char* victim) {
    if (broken_for_good_) return;
    const bool port = random_.one_in(2);
    port ? scene_.fabric().port_down(victim) : scene_.fabric().cut_link(victim);
    scene_.run_for(random_.up_to(random_.among<duration>({100us, setting_.peer_timeout / 2})));
    scene_.trace("the link is back");
    port ? scene_.fabric().port_up(victim) : scene_.fabric().restore_link(victim);
  }

  void doom_users_of(std::string_view device, bool announced) {
    for (couple& each : couples_) {
      // Every server is on sim0. So are the clients, once sim1 has been removed.
      if (device != "sim0" && device != each.client.device()) continue;
      for (party* end : {&each.client, &each.server}) {
        if (end->attached()) end->doom(announced ? 1s : end->peer_timeout());
      }
    }
  }

  void check_locked_memory() {
    // Each dial that an iWARP fabric leaves unanswered keeps its queue pair for a minute.
    if (ballast_ || (shared_.silenced && shared_.has_lost_paths())) return;
    const sim::object_counts live = scene_.fabric().live();
    // A loop has a channel and a pool for each device. Messages can make a pool outlast that.
    pools_made_ += live.completion_channels - std::min(live.completion_channels, channels_);
    channels_ = live.completion_channels;
    // Pins that the parties keep can use up the usual limit too.
    shared_.memory_is_short |= live.locked_bytes > usual_locked_limit / 4 * 3;
    const std::size_t pools =
        std::min(setting_.cards.locked_memory_limit / 2,
                 setting_.uses_memory ? SIZE_MAX : setting_.loops.pool_limit * pools_made_);
    // Each device also has its two probe bytes.
    const std::size_t rest = live.queue_pairs * queue_pair_charge +
                             live.completion_queues * completion_queue_charge +
                             (live.completion_queues >= 3 ? third_completion_queue_charge : 0) +
                             live.protection_domains * 8 * kib;
    if (live.locked_bytes > pools + rest + shared_.lockable_bytes)
      scene_.fail(std::to_string(live.locked_bytes) + " locked bytes are past the pools' limits");
  }

  void await(const char* what, const std::function<bool()>& reached) {
    scene_.trace("waiting for %s", what);
    if (!scene_.run_until(reached, 2 * setting_.long_timeout() + 2s))
      scene_.fail(std::string("hangs waiting for ") + what);
  }

  void wind_down() {
    shared_.follow_ups = 0;
    await("connects", [this] { return dials_ == 0; });
    scene_.run_for(2ms);
    stop_listening();
    await("accepts", [this] { return accepts_ == 0; });
    // Otherwise both ends close with whatever is unread and unsent.
    if (!random_.one_in(4)) {
      for_each_party(&party::drain);
      await("sends", [this] { return all_parties([](const party& end) { return !end.busy(); }); });
      scene_.run_for(2ms);
    }
    for (couple& each : couples_) {
      const std::size_t who = random_.below(3);
      if (who != 0 || !each.server.attached()) each.client.close();
      if (who != 1 || !each.client.attached()) each.server.close();
      if (who != 2 && shared_.faulted()) (who == 0 ? each.client : each.server).close();
    }
    await("the end", [this] { return all_parties(std::mem_fn(&party::finished)); });
    for_each_party(&party::destroy);
    if (!random_.one_in(3)) return;
    // The loops must give everything back while they live, too.
    for_each_party(&party::check_afterwards);
    // An iWARP connect that was given up keeps its queue pair until the kernel gives up too.
    const bool unanswered = (dial_timed_out_ || shared_.has_lost_paths()) && shared_.faulted() &&
                            setting_.cards.devices[0].profile.link == sim::link_type::iwarp;
    const auto all_gone = [this] { return scene_.fabric().live() == sim::object_counts{}; };
    if (!scene_.run_until(all_gone, (unanswered ? 75s : 4s) + scene_.paused_time()))
      scene_.fail("objects outlive the last connection");
  }

  chance random_;
  setting setting_;
  stage scene_;
  circumstances shared_{scene_, random_};
  connection_options server_options_;
  std::array<listener, 2> listeners_;
  std::deque<couple> couples_;
  std::optional<ballast> ballast_;
  std::uint64_t dial_steps_ = 0;
  duration last_dial_step_{};
  std::size_t dials_ = 0;
  std::size_t accepts_ = 0;
  std::size_t channels_ = 0;
  std::size_t pools_made_ = 0;
  bool listening_ = true;
  bool dial_timed_out_ = false;
  bool broken_for_good_ = false;
};

}  // namespace

std::optional<std::string> run_workload(std::uint64_t seed, bool tracing) {
  try {
    return workload(seed, tracing).run();
  } catch (const std::exception& thrown) {
    return std::string("threw: ") + thrown.what();
  }
}

}  // namespace rdmio::campaign
