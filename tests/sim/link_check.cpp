// Reaches the simulator only through the library, so that the link order could matter.
#include <rdmio/sim.hpp>
#include <rdmio/verbs.hpp>

#include <cstdio>

int main() {
  using namespace rdmio::verbs;
  const rdmio::sim::fabric fabric;
  const auto channel = cm_channel::create();
  const auto opened = device::open("sim1");
  if (channel && opened) {
    const auto queue = completion_queue::create(*opened);
    const auto domain = protection_domain::create(*opened);
    if (queue && domain && opened->query_gids(1) && fabric.calls("ibv_query_gid_ex") > 0 &&
        fabric.live().event_channels == 1) {
      return 0;
    }
  }
  std::fputs("the library's calls did not reach the simulator\n", stderr);
  return 1;
}
