#pragma once

#include <rdmio/options.hpp>

#include <cstdint>

#include "support/certificates.hpp"

namespace rdmio::campaign {

/// One seed in seven encrypts, and one authenticates only. A key makes handshakes of a fixed size,
/// so a run repeats.
constexpr bool has_key(std::uint64_t seed) { return seed % 7 < 2; }
constexpr bool encrypts(std::uint64_t seed) { return seed % 7 == 0; }

inline connection_options with_credentials_for(std::uint64_t seed, connection_options options) {
  static const std::string key = test::random_key();
  if (has_key(seed)) options.psk = key;
  options.encrypt = encrypts(seed);
  return options;
}

}  // namespace rdmio::campaign
