#pragma once

#include <rdmio/connection.hpp>

#include <cstdint>
#include <optional>
#include <string_view>

namespace rdmio::cli {

struct bench_report {
  struct percentiles {
    double p50_ns;
    double p99_ns;
  };

  struct large_calls {
    std::size_t size;
    std::uint64_t calls;
    double p50_ns;
  };

  std::string_view test;
  transport_info path;
  std::size_t size = 0;
  std::uint64_t messages = 0;
  double seconds = 0;
  std::optional<percentiles> times = {};
  std::optional<large_calls> beside = {};

  double messages_per_s() const noexcept { return static_cast<double>(messages) / seconds; }
  double bytes_per_s() const noexcept { return messages_per_s() * static_cast<double>(size); }
};

}  // namespace rdmio::cli
