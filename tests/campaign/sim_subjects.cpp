#include <algorithm>

#include "campaign/simulated_card.hpp"

namespace rdmio::test {
namespace {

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
