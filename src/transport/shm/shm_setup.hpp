#pragma once

#include <rdmio/error.hpp>

#include <cstdint>

#include "base/descriptor.hpp"

// The one message that each end sends on the Unix socket: its ring, or why it gives none.

namespace rdmio::detail {

enum class shm_answer : std::uint16_t { ring = 0, other_user = 1, no_resources = 2 };

/// `ring` goes along if it is open.
result<void> send_shm_setup(int socket, shm_answer answer, const descriptor& ring);
/// The peer's ring. Call it once the socket is readable.
result<descriptor> receive_shm_setup(int socket);

}  // namespace rdmio::detail
