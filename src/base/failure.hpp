#pragma once

#include <rdmio/error.hpp>

#include <cerrno>
#include <string>
#include <string_view>

namespace rdmio::detail {

inline std::unexpected<error> failure(error cause) { return std::unexpected(std::move(cause)); }

inline std::unexpected<error> failure(errc kind, std::string message) {
  return std::unexpected(error(kind, std::move(message)));
}

/// The failure that errno holds. It takes a view so that no allocation can change errno first.
inline std::unexpected<error> system_failure(std::string_view doing) {
  const int number = errno;
  return std::unexpected(error::from_errno(number, std::string(doing)));
}

/// `deed` follows "it", as in "overran the window".
inline error protocol_violation(std::string_view deed) {
  return {errc::protocol, "the peer broke the protocol: it " + std::string(deed)};
}

inline error not_rdmio() { return {errc::protocol, "the peer does not speak rdmio"}; }

/// The same failure, told as "`context`: cause".
inline error in_context(const std::string& context, const error& cause) {
  return {cause.kind(), context + ": " + cause.message(), cause.system_errno(),
          std::string(cause.reply())};
}

}  // namespace rdmio::detail
