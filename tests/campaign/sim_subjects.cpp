#include <gtest/gtest.h>

#include <rdmio/sim.hpp>

#include <algorithm>

#include "conformance/environment.hpp"

namespace rdmio::test {
namespace {

class simulated_card final : public environment {
 public:
  simulated_card(const sim::profile& kind, std::string scheme, bool sharing)
      : fabric_(kind),
        scheme_(std::move(scheme)),
        sharing_(sharing),
        has_windows_(kind.memory_windows && kind.window_defect == sim::window_defect::none) {
    fabric_.on_violation([](const sim::violation& found) { ADD_FAILURE() << found.message; });
    // Both ends on one device, as in the lab.
    fabric_.connect_from("sim0");
  }

  std::string listen_url() override {
    // The socket of verbs:// is a real one, and loopback delivers before the sending call returns.
    return scheme_ + (scheme_ == "verbs" ? "://127.0.0.1:0" : "://192.0.2.1:0");
  }
  std::string scheme() const override { return scheme_; }
  bool is_sharing() const override { return sharing_; }
  bool has_memory_windows() const override { return has_windows_; }
  transport_kind kind() const override { return transport_kind::rdma; }
  std::string device() const override { return "sim0"; }
  bool slow() const override { return true; }
  void expect_trespass() override { fabric_.allow(sim::rule::bad_remote_key); }
  std::uint64_t receiver_not_ready_count() override { return fabric_.work().rnr_events; }
  void allow_receiver_not_ready() override { fabric_.allow(sim::rule::no_receive); }

  std::unique_ptr<loop> make_loop(const loop_options& options) override {
    loop_options simulated = options;
    simulated.clock = &fabric_.clock();
    simulated.worker_threads = 0;
    return std::make_unique<loop>(simulated);
  }

 private:
  sim::fabric fabric_;
  std::string scheme_;
  bool sharing_;
  bool has_windows_;
};

subject card(const char* name, const sim::profile& kind, const char* scheme = "rdma",
             bool sharing = false) {
  return {name, [=] { return std::make_unique<simulated_card>(kind, scheme, sharing); }};
}

}  // namespace

std::vector<subject> subjects() {
  // As Soft-iWARP, which never says that a queue pair has taken its last shared receive.
  sim::profile sharing_iwarp = sim::profile::iwarp();
  sharing_iwarp.shared_receive_queues = true;
  // As Soft-RoCE, where a window's key opens all of the region that it is bound to.
  sim::profile loose = sim::profile::connectx();
  loose.enforces_window_bounds = false;
  std::vector<subject> all{card("connectx", sim::profile::connectx()),
                           card("connectx_vf", sim::profile::connectx_vf()),
                           card("broadcom", sim::profile::broadcom()),
                           card("e810_roce", sim::profile::e810_roce()),
                           card("e810_iwarp", sim::profile::e810_iwarp()),
                           card("mana", sim::profile::mana()),
                           card("iwarp", sim::profile::iwarp()),
                           card("minimal", sim::profile::minimal()),
                           card("loose_windows", loose),
                           card("verbs_connectx", sim::profile::connectx(), "verbs"),
                           card("verbs_minimal", sim::profile::minimal(), "verbs"),
                           card("shared_connectx", sim::profile::connectx(), "rdma", true),
                           card("shared_iwarp", sharing_iwarp, "rdma", true),
                           card("shared_minimal", sim::profile::minimal(), "verbs", true)};
  const auto named = [&all](std::string_view name) {
    return *std::ranges::find(all, name, &subject::name);
  };
  add_secured(
      all, {secured(named("connectx"), security::key), secured(named("iwarp"), security::cleartext),
            secured(named("verbs_minimal"), security::certificates)});
  return all;
}

}  // namespace rdmio::test
