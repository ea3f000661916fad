#pragma once

#include <string>

#include "base/ip_address.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

/// Where to dial or listen: a name on shm, and else an address.
struct endpoint {
  ip_address address;
  std::string name = {};
};

/// A port that the system has chosen may be taken on another address of a name, or on iWARP by TCP.
inline constexpr int most_tries_for_a_port = 8;

/// The transport behind a URL's scheme. That of `auto://` is the one on which its ends meet.
struct scheme_transport {
  url_scheme scheme;
  transport_kind kind;
  task<result<link_ptr>> (*dial)(loop_core& loop, const endpoint& server,
                                 const link_settings& settings, link_events& events);
  /// Sets the port of `at` to the one that it got. With `one_family`, :: leaves IPv4 to another
  /// acceptor.
  result<std::unique_ptr<acceptor>> (*listen)(loop_core& loop, endpoint& at, bool one_family,
                                              const link_settings& settings,
                                              acceptor_events& events);
  /// Where else this end could have rails, if its first path starts at `first`. Null if nowhere.
  result<std::vector<card_address>> (*addresses)(loop_core& loop, const link_settings& settings,
                                                 const ip_address& first) = nullptr;
  /// Whether listening on :: is sure to take IPv4 clients too. On iWARP it is not.
  bool dual_stack = true;
  /// Refuses or adjusts what its wire cannot do. Null if it can do everything.
  result<void> (*fit)(const url& address, std::string_view greeting,
                      link_settings& settings) = nullptr;
};

const scheme_transport& transport_of(url_scheme scheme) noexcept;

}  // namespace rdmio::detail
