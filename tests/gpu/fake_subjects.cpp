#include "campaign/simulated_card.hpp"
#include "conformance/host_environments.hpp"
#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_gpus.hpp"

namespace rdmio::test {
namespace {

class card_with_gpus final : public simulated_card {
 public:
  using simulated_card::simulated_card;

 private:
  fake_gpus gpus_{fabric()};
};

/// `settings` are the fake driver's.
template <class Environment, class... Arguments>
subject with_driver(const char* name, const char* settings, Arguments... arguments) {
  return {name, [=] {
            fake_cuda_reset();
            fake_cuda_set(settings);
            return std::make_unique<Environment>(arguments...);
          }};
}

subject card(const char* name, const char* settings, const sim::profile& kind,
             bool sharing = false) {
  return with_driver<card_with_gpus>(name, settings, kind, "rdma", sharing);
}

}  // namespace

/// A name that ends in "staged" has a card that cannot reach the GPU.
std::vector<subject> subjects() {
  sim::profile with_module = sim::profile::connectx();
  with_module.peer_memory = true;
  std::vector<subject> all{with_driver<loopback>("tcp", "", "tcp", transport_kind::tcp),
                           with_driver<shared_memory>("shm", ""),
                           with_driver<shared_memory>("shm_old_driver", "version=12000,vmm=0"),
                           card("connectx", "", sim::profile::connectx()),
                           card("connectx_peer_memory", "dma_buf=0,ordering=100", with_module),
                           card("connectx_staged", "dma_buf=0", sim::profile::connectx()),
                           card("shared_connectx", "", sim::profile::connectx(), true),
                           card("e810_iwarp", "", sim::profile::e810_iwarp())};
  all.push_back(secured(all[3], security::key));
  return all;
}

}  // namespace rdmio::test
