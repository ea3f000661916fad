#pragma once

#include <rdmio/options.hpp>

#include <string>

#include "base/url.hpp"
#include "transport/transport.hpp"
#include "wire/handshake_codec.hpp"

// A caller's options with the URL's query applied, checked, and owning their text.

namespace rdmio::detail {

struct connect_settings {
  url server;
  std::string greeting;
  duration timeout{};
  bool retry = false;
  link_settings link;
};

struct listen_settings {
  url address;
  std::string greeting;
  std::function<verdict(const connect_request&)> filter;
  unsigned backlog = 0;
  duration handshake_timeout{};
  link_settings link;
};

result<connect_settings> settle(std::string_view url_text, const connect_options& options);
result<listen_settings> settle(std::string_view url_text, const listen_options& options);

/// Why a message of `size` does not fit a connection's `limit`, and what to do about it.
std::string past_message_limit(std::size_t size, std::size_t limit);

bool allows(const transport_set& allowed, transport_kind kind) noexcept;

}  // namespace rdmio::detail
