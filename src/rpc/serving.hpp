#pragma once

#include "api/listener_group.hpp"
#include "rpc/rpc_server.hpp"

namespace rdmio::detail {

using server_core = std::shared_ptr<rpc_server>;

// As those of `rpc::server`.
task<result<>> serve_one(const server_core& core, connection peer);
task<result<>> serve_listener(server_core core, listener_ref source, listener_share share);
task<result<>> drain_server(server_core core, duration limit);

}  // namespace rdmio::detail
