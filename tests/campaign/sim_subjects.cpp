#include <gtest/gtest.h>

#include <rdmio/sim.hpp>

#include "conformance/environment.hpp"

namespace rdmio::test {
namespace {

class simulated_card final : public environment {
 public:
  explicit simulated_card(const sim::profile& kind) : fabric_(kind) {
    fabric_.on_violation([](const sim::violation& found) { ADD_FAILURE() << found.message; });
    // Both ends on one device, as in the lab.
    fabric_.connect_from("sim0");
  }

  std::string listen_url() override { return "rdma://192.0.2.1:0"; }
  transport_kind kind() const override { return transport_kind::rdma; }
  std::string device() const override { return "sim0"; }
  bool slow() const override { return true; }
  std::uint64_t receiver_not_ready_count() override { return fabric_.work().rnr_events; }

  std::unique_ptr<loop> make_loop(const loop_options& options) override {
    loop_options simulated = options;
    simulated.clock = &fabric_.clock();
    simulated.worker_threads = 0;
    return std::make_unique<loop>(simulated);
  }

 private:
  sim::fabric fabric_;
};

subject card(const char* name, const sim::profile& kind) {
  return {name, [kind] { return std::make_unique<simulated_card>(kind); }};
}

}  // namespace

std::vector<subject> subjects() {
  return {card("connectx", sim::profile::connectx()), card("iwarp", sim::profile::iwarp()),
          card("minimal", sim::profile::minimal())};
}

}  // namespace rdmio::test
