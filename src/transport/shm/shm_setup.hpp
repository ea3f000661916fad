#pragma once

#include <sys/types.h>

#include <rdmio/error.hpp>

#include <cstdint>
#include <span>
#include <string_view>

#include "base/descriptor.hpp"

// The one message that each end sends on the Unix socket: its ring, or why it gives none.

namespace rdmio::detail {

enum class shm_answer : std::uint16_t { ring = 0, other_user = 1, no_resources = 2 };

/// As `send` and `recv`, with at most one descriptor beside the bytes.
ssize_t send_with_file(int socket, std::span<std::byte> bytes, const descriptor& file) noexcept;
ssize_t receive_with_file(int socket, std::span<std::byte> bytes, descriptor& file,
                          bool* truncated = nullptr) noexcept;

/// `ring` goes along if it is open, and `reason` follows a refusal.
result<void> send_shm_setup(int socket, shm_answer answer, const descriptor& ring,
                            std::string_view reason = {}) noexcept;
/// The peer's ring. Call it once the socket is readable.
result<descriptor> receive_shm_setup(int socket);

}  // namespace rdmio::detail
