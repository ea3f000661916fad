#pragma once

#include <sys/socket.h>

#include "base/descriptor.hpp"

// Who is at the other end of a Unix socket.

namespace rdmio::detail {

ucred peer_of(const descriptor& socket) noexcept;

/// True only if the peer is sure to run as this process's user.
bool is_own_user(const descriptor& socket) noexcept;

}  // namespace rdmio::detail
