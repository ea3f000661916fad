#pragma once

#include <rdmio/error.hpp>
#include <rdmio/log.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio::detail {

/// "512 bytes", "64 KiB", "1.5 MiB". Exact: a size that would need rounding is given in bytes.
std::string format_size(std::uint64_t bytes);
/// "250 ms", "10 s".
std::string format_duration(std::chrono::nanoseconds span);

/// Reads "64", "4k", "4KiB", "1.5M" or "1 GB". Every unit is a power of two.
result<std::uint64_t> parse_size(std::string_view text);
/// Reads "250ms", "1.5s" or "2min". A bare number is seconds.
result<std::chrono::nanoseconds> parse_duration(std::string_view text);
/// Reads a whole number, with nothing before or after it.
result<std::uint64_t> parse_count(std::string_view text);
/// Reads true, false, on, off, yes, no, 1 or 0.
result<bool> parse_switch(std::string_view text);

/// `printable`, in quotes, and cut short if it is very long.
std::string quote(std::string_view text);

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
/// The trimmed items between commas. An empty text has none, and a last comma adds none.
std::vector<std::string> split_list(std::string_view text);

}  // namespace rdmio::detail
