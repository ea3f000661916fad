#pragma once

#include <rdmio/error.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rdmio::detail {

enum class url_scheme { automatic, rdma, shm, tcp, verbs, qpid };

inline constexpr std::size_t max_url_size = 2048;
inline constexpr std::size_t max_shm_name_size = 100;

struct url {
  url_scheme scheme = url_scheme::automatic;
  /// A name, an address without brackets, or the name of an shm listener. Empty for every address.
  std::string host;
  std::uint16_t port = 0;
  /// Keys are in lower case.
  std::vector<std::pair<std::string, std::string>> query;

  bool operator==(const url&) const = default;
};

/// As before the "://".
std::string_view name_of(url_scheme scheme) noexcept;

result<url> parse_url(std::string_view text);
/// For an error. It leaves out a query into which somebody may have put a key.
std::string quote_url(std::string_view text);
/// Without the query.
std::string to_string(const url& address);

}  // namespace rdmio::detail
