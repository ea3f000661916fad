#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/stream.hpp>

namespace rdmio::cli {

/// Sends standard input to the peer and writes what it sends to standard output. It succeeds once
/// both inputs have ended and both ends have written everything.
task<result<void>> transfer(loop& owner, stream peer);

}  // namespace rdmio::cli
