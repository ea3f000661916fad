#include "campaign/rail_workload.hpp"

#include <rdmio/listener.hpp>

#include <list>

#include "campaign/credentials.hpp"
#include "campaign/fake_host.hpp"
#include "campaign/locked_limit.hpp"
#include "campaign/rail_traffic.hpp"
#include "campaign/two_hosts.hpp"
#include "connection/rails/stripe.hpp"

namespace rdmio::campaign {
namespace {

sim::fabric_options pick_cards(std::uint64_t seed, std::size_t pairs, chance& random) {
  sim::profile kind = card_for(seed);
  kind.late_writes = true;
  kind.global_atomics = random.one_in(2);
  kind.enforces_window_bounds = !random.one_in(4);
  sim::fabric_options all{.seed = seed,
                          .devices = cards_of_two_hosts(pairs, kind, random.one_in(3))};
  const bool mixed = random.one_in(3);
  for (sim::device& each : all.devices) {
    if (!mixed) break;
    each.profile.gigabits_per_second = random.among({10U, 25U, 100U, 400U});
    each.profile.memory_windows &= !random.one_in(3);
  }
  return all;
}

class rail_workload {
 public:
  rail_workload(std::uint64_t seed, bool tracing, gpu_supplier gpus)
      : random_(seed),
        pairs_(1 + random_.below(random_.one_in(3) ? 8 : 3)),
        cards_(pick_cards(seed, pairs_, random_)),
        host_(cards_.devices),
        scene_(cards_,
               {.log =
                    [this](const log_record& record) {
                      scene_.trace("%s", std::string(record.text).c_str());
                    }},
               random_.one_in(3) ? 2 : 1, tracing),
        has_tcp_(random_.one_in(4)),
        spared_(has_tcp_ ? pairs_ : random_.below(pairs_)) {
    detail::stripe::least_size = 16 * kib;
    if (gpus != nullptr) gpus_ = gpus(scene_.fabric(), seed);
    terms_.gpus = gpus_.get();
    scene_.excuses_trespass = [this] { return terms_.has_cut_keys; };
  }

  ~rail_workload() {
    end_loops();
    detail::stripe::least_size = usual_least_size_;
  }

  std::optional<std::string> run() {
    open();
    for (std::size_t steps = 20 + random_.below(60); steps > 0 && !scene_.problem(); --steps)
      step();
    if (!scene_.problem()) wind_down();
    end_loops();
    if (scene_.fabric().live() != sim::object_counts{}) scene_.fail("objects outlive the loops");
    return scene_.problem();
  }

 private:
  void end_loops() {
    terms_.has_cut_keys = true;
    scene_.end_loops();
    windows_.clear();
    messages_.clear();
  }

  std::string pick_query(char host) {
    const std::size_t rails = random_.one_in(6) ? 2 + random_.below(3) : 8;
    std::string query =
        "?transports=rdma,tcp&zero_copy_threshold=4k&device=" + device_list(host, pairs_) +
        "&rails=" + std::to_string(rails);
    if (random_.one_in(3)) query += "&shared_keys=on";
    if (random_.one_in(3)) query += "&grace_period=1ms";
    if (random_.one_in(4)) query += "&queue_depth=4";
    if (random_.one_in(4)) query += "&receive_window=32k";
    if (has_key(cards_.seed)) query += '&' + test::key_query();
    if (!encrypts(cards_.seed)) query += "&encrypt=off";
    return query;
  }

  void open() {
    loop& far = scene_.loop_at(scene_.loop_count() - 1);
    loop& near = scene_.loop_at(0);
    const std::string own = pick_query('s');
    listener door = listen(far, (has_tcp_ ? "auto://*:0" : "rdma://198.18.0.1:0") + own).value();
    const std::string port = door.address().substr(door.address().rfind(':'));
    const std::string url =
        (has_tcp_ ? "auto://127.0.0.1" : "rdma://198.18.0.1") + port + pick_query('c');
    scene_.trace("%s to %s", url.c_str(), own.c_str());
    door.accept().then([this](result<connection> made) { server_ = std::move(made).value(); });
    client_ = near.run(connect(near, url)).value();
    scene_.run_until([this] { return server_.is_open(); }, 1s);
    if (client_.transport().kind != transport_kind::rdma) scene_.fail(client_.transport().reason);

    message_flow& up = messages_.emplace_back(terms_, client_, near, server_, far);
    message_flow& down = messages_.emplace_back(terms_, server_, far, client_, near);
    for (std::size_t count = 1 + random_.below(3); count > 0; --count) {
      const std::size_t size = 12 * kib + random_.below(largest_);
      random_.one_in(3)
          ? windows_.emplace_back(terms_, server_, far, down, client_, near, up, size)
          : windows_.emplace_back(terms_, client_, near, up, server_, far, down, size);
    }
  }

  void step() {
    if (random_.one_in(3)) {
      (random_.one_in(2) ? messages_.front() : messages_.back()).send_any(largest_);
    } else {
      windows_[random_.below(windows_.size())].act();
    }
    // Sometimes again, while the last failure is being dealt with.
    for (std::size_t odds = fault_odds_; random_.one_in(odds); odds = 3) {
      scene_.run_for(random_.up_to(random_.among<duration>({5us, 30us, 300us, 3ms})));
      strike();
    }
    if (scene_.paused_time() < 5s && random_.one_in(40))
      scene_.pause_second_loop(random_.up_to(random_.one_in(2) ? 2s : 1ms));
    scene_.run_for(
        random_.up_to(random_.one_in(15) ? 1s : random_.among<duration>({10us, 100us, 2ms})));
    if (!client_.is_open() || !server_.is_open()) scene_.fail("the connection has ended");
  }

  /// One pair, or TCP, always comes back in time.
  void strike() {
    sim::fabric& fabric = scene_.fabric();
    const std::size_t pair = random_.below(pairs_);
    const std::string card = (random_.one_in(2) ? "s" : "c") + std::to_string(pair);
    const auto fault =
        random_.among<std::string_view>({"pair", "pair", "cut", "port", "remove", "mend", "mend"});
    scene_.trace("fault: %s on %s", std::string(fault).c_str(), card.c_str());
    if (fault == "pair") fabric.fail_queue_pair(card);
    if (fault == "cut") fabric.cut_link(card);
    if (fault == "port") fabric.port_down(card);
    if (fault == "remove" && pair != spared_) fabric.remove(card);
    if (pair == spared_ && (fault == "cut" || fault == "port")) {
      const duration outage = random_.up_to(random_.one_in(2) ? 100us : outages_left_ / 2);
      outages_left_ -= outage;
      scene_.run_for(outage);
    }
    if (fault != "mend" && pair != spared_) return;
    fabric.restore_link(card);
    fabric.port_up(card);
  }

  void wind_down() {
    const auto all_done = [this] {
      return terms_.pending == 0 && std::ranges::all_of(messages_, &message_flow::is_drained);
    };
    if (!scene_.run_until(all_done, 20s)) return scene_.fail("operations hang");
    // Whatever a cut link has held now arrives.
    for (const sim::device& each : cards_.devices) scene_.fabric().restore_link(each.name);
    scene_.run_for(random_.one_in(2) ? 2s : 3ms);
    for (message_flow& each : messages_) each.check_memory();
    for (window_flow& each : windows_) each.check_memory();
    if (random_.one_in(4)) return;
    std::optional<result<>> closed;
    (random_.one_in(2) ? client_ : server_).close().then([&](result<> outcome) {
      closed = std::move(outcome);
    });
    if (!scene_.run_until([&] { return closed.has_value(); }, 20s) || (closed && !*closed))
      scene_.fail("close has failed: " + (closed ? closed->error().message() : "it hangs"));
  }

  std::size_t usual_least_size_ = detail::stripe::least_size;
  chance random_;
  std::size_t pairs_;
  sim::fabric_options cards_;
  fake_host host_;
  stage scene_;
  std::unique_ptr<gpu_supply> gpus_;
  bool has_tcp_;
  std::size_t spared_;
  duration outages_left_ = 1s;
  std::size_t largest_ = random_.among({40 * kib, 40 * kib, 160 * kib});
  std::size_t fault_odds_ = random_.among<std::size_t>({3, 8, 30});
  traffic_terms terms_{scene_, random_};
  connection client_;
  connection server_;
  std::list<message_flow> messages_;
  std::deque<window_flow> windows_;
};

}  // namespace

std::optional<std::string> run_rails(std::uint64_t seed, bool tracing, gpu_supplier gpus) {
  try {
    return rail_workload(seed, tracing, gpus).run();
  } catch (const std::exception& thrown) {
    return std::string("threw: ") + thrown.what();
  }
}

}  // namespace rdmio::campaign
