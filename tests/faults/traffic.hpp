#pragma once

#include <rdmio/connection.hpp>

#include <cstddef>
#include <vector>

namespace rdmio::test {

/// Sends each message back, or only the checksum of one above 1 MiB, to spare the emulator. It
/// yields what ended the connection.
task<error> echo(connection& peer);

/// Sends a pattern of each size to an echo without waiting for replies, and checks each reply.
task<result<void>> exchange(connection& peer, std::vector<std::size_t> sizes);

}  // namespace rdmio::test
