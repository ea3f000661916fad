#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <bit>

namespace rdmio::detail {

/// In Gb/s, or 0 for a width or a speed that we do not know.
inline double gigabits_of(const ibv_port_attr& port) noexcept {
  // Both fields have one bit set, whose place is the index here.
  constexpr std::array lanes{1.0, 4.0, 8.0, 12.0, 2.0};
  constexpr std::array lane_rates{2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0};
  const auto width = static_cast<std::size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(port.active_speed));
  return width < lanes.size() && speed < lane_rates.size() ? lanes[width] * lane_rates[speed] : 0;
}

}  // namespace rdmio::detail
