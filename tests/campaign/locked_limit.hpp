#pragma once

#include <cstddef>

namespace rdmio::campaign {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// Linux's default. Pools size themselves by the limit, so runs repeat only under the same one.
inline constexpr std::size_t usual_locked_limit = 8 * mib;

/// Sets this process's own `ulimit -l`, and gives up the capability that would override it.
/// Throws if the hard limit is lower.
void set_locked_limit(std::size_t bytes);

}  // namespace rdmio::campaign
