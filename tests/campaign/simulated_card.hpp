#pragma once

#include <gtest/gtest.h>

#include <rdmio/sim.hpp>

#include "conformance/environment.hpp"

namespace rdmio::test {

class simulated_card : public environment {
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

 protected:
  sim::fabric& fabric() { return fabric_; }

 private:
  sim::fabric fabric_;
  std::string scheme_;
  bool sharing_;
  bool has_windows_;
};

}  // namespace rdmio::test
