#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/loop.hpp>

#include "cli/gpu/gpu_block.hpp"
#include "cli/service.hpp"

// What `serve` provides on a `buffer` or on a GPU. Each returns when its client has gone.

namespace rdmio::cli {

task<> sink_into_buffer(loop& owner, connection& peer, service_request request);
task<> offer_window(loop& owner, connection& peer, service_request request);
/// Its first message is empty, or says why it cannot serve. Its last one follows the client's
/// `shutdown`, and is a `gpu_usage`.
task<> serve_on_gpu(loop& owner, connection& peer, service_request request,
                    const measured_gpu& used);

}  // namespace rdmio::cli
