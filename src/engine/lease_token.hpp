#pragma once

#include <rdmio/engine/pool.hpp>

// A token is "RL", a version of 2 bytes, a checksum of 4, the lease's number of 8, and 16 random
// bytes. The checksum only tells a token that was damaged on its way from one that is stale.

namespace rdmio::detail {

result<lease_token> make_token(std::uint64_t number);
result<lease_token> parse_token(std::span<const std::byte> bytes);
std::uint64_t number_of(const lease_token& token) noexcept;
/// Its time does not tell how much of a guess was right.
bool is_same_token(const lease_token& one, const lease_token& other) noexcept;

}  // namespace rdmio::detail
