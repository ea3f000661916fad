#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>

#include <string>
#include <string_view>
#include <vector>

// What the engine must know of a URL. Judging it is left to `listen` and `connect`.

namespace rdmio::detail {

/// The time that the query gives for `option`, or else `otherwise`.
duration time_in_url(std::string_view url, std::string_view option, duration otherwise);

/// The URL once for each address of its host name, or as it is if it has none. It can block.
result<std::vector<std::string>> look_up_url(std::string_view url);

/// Empty if it has none.
std::string_view port_in_url(std::string_view url);
/// The URL must have a port.
std::string url_with_port(std::string_view url, std::string_view port);

}  // namespace rdmio::detail
