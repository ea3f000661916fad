#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace rdmio::test {

/// Bytes that differ from seed to seed and from place to place, so that a piece which is lost,
/// repeated or out of order shows.
std::string pattern(std::size_t size, std::size_t seed = 0);

/// Whether `bytes` equals `pattern(size, seed)`.
bool is_pattern(std::string_view bytes, std::size_t size, std::size_t seed = 0);

}  // namespace rdmio::test
