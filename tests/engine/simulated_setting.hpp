#pragma once

#include <rdmio/sim.hpp>

#include "engine/engine_case.hpp"

namespace rdmio::test {

class simulated_setting : public engine_setting {
 public:
  explicit simulated_setting(const sim::profile& card) : fabric_(card) {}

  engine_options options() override {
    return {.threads = 0, .loop = {.clock = &fabric_.clock(), .worker_threads = 0}};
  }
  void idle(duration span) override { fabric_.run_for(span); }

 protected:
  sim::fabric fabric_;
};

}  // namespace rdmio::test
