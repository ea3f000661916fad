#pragma once

#include <memory>
#include <string>
#include <vector>

#include "connection/opening/settings.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

/// What a URL has become: the acceptors that serve it, and how to reach them.
struct listening {
  std::vector<std::unique_ptr<acceptor>> acceptors;
  std::string address;
  std::vector<std::string> addresses;
  routes offered;
  /// For `auto://`: where it listens on TCP.
  std::optional<ip_address> meeting;
};

result<listening> start_listening(loop_core& loop, const listen_settings& settings,
                                  acceptor_events& events);

}  // namespace rdmio::detail
