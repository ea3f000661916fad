#pragma once

#include <deque>

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {

class gpu_case : public two_loops_case {
 protected:
  enum class place { host, gpu };

  memory lying_on(place where, std::string_view text) {
    if (where == place::gpu) return on_gpu(text);
    return loop_->pin(kept_.emplace_back(text)).value();
  }

  bool on_shm() const {
    return environment_->kind() == transport_kind::shm && !environment_->encrypts();
  }
  /// Whether the card can register the GPU's memory.
  bool reaches_gpu() const {
    return uses_card() && environment_->device() == "sim0" && !GetParam().name.ends_with("staged");
  }

  /// Without a GPU in the way, and so for when its copies are held.
  testing::AssertionResult others_go_on() {
    auto [client, server] = dial_and_accept();
    return works(client, server);
  }

  void TearDown() override {
    client_ = {};
    server_ = {};
  }

 private:
  std::deque<std::string> kept_;
};

}  // namespace rdmio::test
