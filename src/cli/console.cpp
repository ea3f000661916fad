#include "cli/console.hpp"

#include <initializer_list>

namespace rdmio::cli {
namespace {

std::string scaled(double value, double step, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; value >= step && unit + 1 != units.end(); ++unit) value /= step;
  const int decimals = value >= 100 || value == 0 ? 0 : value >= 10 ? 1 : 2;
  return fmt::format("{:.{}f}{}", value, decimals, *unit);
}

}  // namespace

void put(std::FILE* file, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

std::string rounded_time(double nanoseconds) {
  return scaled(nanoseconds, 1000, {" ns", " us", " ms", " s"});
}

std::string rounded_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  return scaled(bytes / 1024, 1024, {" KiB", " MiB", " GiB", " TiB"});
}

std::string rounded_count(double count) { return scaled(count, 1000, {"", " k", " M", " G"}); }

}  // namespace rdmio::cli
