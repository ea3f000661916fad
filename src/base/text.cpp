#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

struct quantity {
  double number;
  std::string unit;
};

std::optional<quantity> split_quantity(std::string_view text) {
  text = trim(text);
  const auto digits = text.substr(0, text.find_first_not_of("0123456789."));
  const char* const last = digits.data() + digits.size();
  double number = 0;
  const auto [end, status] = std::from_chars(digits.begin(), last, number);
  if (status != std::errc{} || end != last) return std::nullopt;
  return quantity{number, lower_case(trim(text.substr(digits.size())))};
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const auto power = std::string_view("kmgt").find(unit.front());
  const auto rest = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "b" && rest != "i" && rest != "ib") return std::nullopt;
  return std::ldexp(1.0, 10 * static_cast<int>(power + 1));
}

std::optional<double> nanoseconds_in(std::string_view unit) {
  if (unit == "ns") return 1;
  if (unit == "us" || unit == "µs") return 1e3;
  if (unit == "ms") return 1e6;
  if (unit.empty() || unit == "s" || unit == "sec") return 1e9;
  if (unit == "m" || unit == "min") return 60e9;
  if (unit == "h") return 3600e9;
  return std::nullopt;
}

std::string decimal(double value) {
  std::array<char, 32> digits{};
  const double rounded = std::round(value * 1e6) / 1e6;
  const auto end = std::to_chars(digits.begin(), digits.end(), rounded, std::chars_format::fixed);
  return {digits.data(), end.ptr};
}

// Past this a double no longer holds every whole number.
constexpr double largest_size = 0x1p53;
constexpr double longest_duration = 0x1p62;

}  // namespace

std::string format_size(std::uint64_t bytes) {
  constexpr std::array units{" KiB", " MiB", " GiB", " TiB"};
  constexpr std::array quarters{"", ".25", ".5", ".75"};
  for (std::size_t power = units.size(); power > 0; --power) {
    const std::uint64_t unit = std::uint64_t{1} << (10 * power);
    if (bytes >= unit && bytes % (unit / 4) == 0) {
      return std::to_string(bytes / unit) + quarters[bytes % unit / (unit / 4)] + units[power - 1];
    }
  }
  return std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes");
}

std::string format_duration(std::chrono::nanoseconds span) {
  const auto count = static_cast<double>(span.count());
  return std::abs(count) < 1e9 ? decimal(count / 1e6) + " ms" : decimal(count / 1e9) + " s";
}

result<std::uint64_t> parse_size(std::string_view text) {
  const auto parts = split_quantity(text);
  const auto unit = parts ? bytes_in(parts->unit) : std::nullopt;
  if (!unit) {
    return failure(errc::invalid_argument, quote(text) + " is not a size (try 64, 4k or 1MiB)");
  }
  const double bytes = parts->number * *unit;
  if (bytes >= largest_size) return failure(errc::invalid_argument, quote(text) + " is too large");
  if (bytes != std::floor(bytes)) {
    return failure(errc::invalid_argument, quote(text) + " is not a whole number of bytes");
  }
  return static_cast<std::uint64_t>(bytes);
}

result<std::chrono::nanoseconds> parse_duration(std::string_view text) {
  const auto parts = split_quantity(text);
  const auto unit = parts ? nanoseconds_in(parts->unit) : std::nullopt;
  if (!unit) {
    return failure(errc::invalid_argument, quote(text) + " is not a time (try 250ms or 1.5s)");
  }
  const double count = parts->number * *unit;
  if (count >= longest_duration) {
    return failure(errc::invalid_argument, quote(text) + " is too long");
  }
  return std::chrono::nanoseconds(std::llround(count));
}

result<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), count);
  if (status == std::errc::result_out_of_range) {
    return failure(errc::invalid_argument, quote(text) + " is too large");
  }
  if (status != std::errc{} || end != text.end()) {
    return failure(errc::invalid_argument, quote(text) + " is not a whole number");
  }
  return count;
}

result<bool> parse_switch(std::string_view text) {
  const auto word = lower_case(trim(text));
  if (word == "true" || word == "on" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "off" || word == "no" || word == "0") return false;
  return failure(errc::invalid_argument, quote(text) + " is neither true nor false");
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 120;
  return '"' + printable(text.substr(0, longest)) + (text.size() > longest ? "...\"" : "\"");
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  std::ranges::transform(lowered, lowered.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  });
  return lowered;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    items.emplace_back(trim(item));
  }
  return items;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const auto first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return text.substr(0, 0);
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

}  // namespace rdmio::detail

std::string rdmio::printable(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string safe;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= ' ' && code <= '~' && letter != '\\') {
      safe += letter;
    } else {
      safe += {'\\', 'x', hex[code >> 4], hex[code & 15]};
    }
  }
  return safe;
}
