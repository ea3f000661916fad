#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

namespace rdmio::cli {

/// Writes and flushes. A failure shows in `std::ferror`.
void put(std::FILE* file, std::string_view text);

/// Prints a line on standard output.
template <class... Values>
void say(fmt::format_string<Values...> format, Values&&... values) {
  put(stdout, fmt::format(format, std::forward<Values>(values)...) + '\n');
}

/// Prints a line on standard error.
template <class... Values>
void remark(fmt::format_string<Values...> format, Values&&... values) {
  put(stderr, fmt::format(format, std::forward<Values>(values)...) + '\n');
}

// Measurements, to about three digits.

/// "312 ns", "5.41 us".
std::string rounded_time(double nanoseconds);
/// "640 B", "9.52 GiB".
std::string rounded_bytes(double bytes);
/// "950", "41.2 k", "27.0 M".
std::string rounded_count(double count);

}  // namespace rdmio::cli
