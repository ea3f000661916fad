#pragma once

#include <string>

#include "transport/transport.hpp"

namespace rdmio::detail {

task<result<link_ptr>> dial_shm(loop_core& owner, std::string name, const link_settings& settings,
                                link_events& events);

result<std::unique_ptr<acceptor>> listen_shm(loop_core& loop, const std::string& name,
                                             acceptor_events& events);

}  // namespace rdmio::detail
