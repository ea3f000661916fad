#pragma once

#include <functional>
#include <span>

#include "connection/opening/path_choice.hpp"
#include "connection/opening/route_order.hpp"

namespace rdmio::detail {

using route_prover = std::function<task<result<dialled_link>>(const candidate&)>;

/// The best of the candidates that `prove` opens within `time`. There must be at least one.
///
/// The first is tried alone for `head_start`. Then ever more are tried side by side, since a card
/// that does not work mostly just stays silent.
task<result<dialled_link>> race_routes(loop_core& owner, std::span<const candidate> best_first,
                                       route_prover prove, duration head_start, duration time);

}  // namespace rdmio::detail
