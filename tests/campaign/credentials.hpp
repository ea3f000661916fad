#pragma once

#include <rdmio/options.hpp>

#include <cstdint>

#include "support/certificates.hpp"

namespace rdmio::campaign {

/// One seed in seven encrypts, and one authenticates only. A key makes handshakes of a fixed size,
/// so a run repeats.
inline connection_options with_credentials_for(std::uint64_t seed, connection_options options) {
  static const std::string key = test::random_key();
  if (seed % 7 < 2) options.psk = key;
  options.encrypt = seed % 7 == 0;
  return options;
}

}  // namespace rdmio::campaign
