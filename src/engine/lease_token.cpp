#include "engine/lease_token.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cstring>

#include "engine/engine_errors.hpp"

namespace rdmio::detail {
namespace {

constexpr std::array token_start{std::byte{'R'}, std::byte{'L'}, std::byte{1}, std::byte{0}};
constexpr std::size_t token_checksum_at = 4;
constexpr std::size_t token_number_at = 8;
constexpr std::size_t token_secret_at = 16;

/// FNV-1a.
lease_token with_checksum(lease_token token) noexcept {
  std::uint32_t sum = 2'166'136'261;
  for (const std::byte each : std::span(token).subspan(token_number_at))
    sum = (sum ^ std::to_integer<std::uint32_t>(each)) * 16'777'619;
  std::ranges::copy(token_start, token.begin());
  std::memcpy(&token[token_checksum_at], &sum, sizeof sum);
  return token;
}

}  // namespace

result<lease_token> make_token(std::uint64_t number) {
  lease_token token{};
  std::memcpy(&token[token_number_at], &number, sizeof number);
  // So few bytes come whole or not at all.
  while (::getrandom(&token[token_secret_at], token.size() - token_secret_at, 0) < 0) {
    if (errno != EINTR) return std::unexpected(error::from_errno(errno, "cannot make a token"));
  }
  return with_checksum(token);
}

result<lease_token> parse_token(std::span<const std::byte> bytes) {
  lease_token token{};
  if (bytes.size() != token.size()) {
    return bad_argument("the token is mangled: it has " + counted(bytes.size(), "byte") + ", not " +
                        std::to_string(token.size()));
  }
  const auto location = locate(bytes.data());
  if (!location) return std::unexpected(location.error());
  if (location->gpu) return not_on_host("the token");
  std::ranges::copy(bytes, token.begin());
  if (token != with_checksum(token))
    return bad_argument("the token is mangled: these are not the bytes that a lease gave");
  return token;
}

std::uint64_t number_of(const lease_token& token) noexcept {
  std::uint64_t number = 0;
  std::memcpy(&number, &token[token_number_at], sizeof number);
  return number;
}

bool is_same_token(const lease_token& one, const lease_token& other) noexcept {
  std::byte differences{};
  for (std::size_t i = 0; i < one.size(); ++i) differences |= one[i] ^ other[i];
  return differences == std::byte{};
}

}  // namespace rdmio::detail
