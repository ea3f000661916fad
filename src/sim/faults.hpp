#pragma once

#include "sim/world.hpp"

// What happens to a whole device. `fabric` describes each.
namespace rdmio::sim {

void set_link(world& w, card& home, bool up);
void set_port(world& w, card& home, bool up);
void kill_process(world& w, const card& home);
bool fail_one_pair(world& w, const card& home);
void remove_card(world& w, card& home);
void announce_failover(world& w, const card& home);

}  // namespace rdmio::sim
