#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/loop.hpp>

#include "cli/service.hpp"

namespace rdmio::cli {

/// The server's end of `verify`. It returns when its client has gone. `url` is the server's own.
task<> follow_orders(loop& owner, connection& peer, service_request request, std::string_view url);

}  // namespace rdmio::cli
