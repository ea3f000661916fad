#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/loop.hpp>

#include "cli/service.hpp"

// What `serve` provides on a `buffer`. Each returns when its client has gone.

namespace rdmio::cli {

task<> sink_into_buffer(loop& owner, connection& peer, service_request request);
task<> offer_window(loop& owner, connection& peer, service_request request);

}  // namespace rdmio::cli
