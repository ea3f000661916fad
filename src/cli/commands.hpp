#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>
#include <rdmio/loop.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

// Each subcommand is a struct of settings and a `run` for it.

namespace rdmio::cli {

/// The most that the library can carry in one message.
inline constexpr std::size_t largest_message = std::size_t{1} << 30;

/// Where a loop runs, and how it waits.
struct placement {
  std::optional<unsigned> cpu;
  wait_mode wait = wait_mode::adaptive;
};

struct devices_settings {
  bool json = false;
};

struct doctor_settings {
  std::optional<std::string> url;
  duration timeout = std::chrono::seconds(10);
  bool listen = false;
  bool json = false;
};

struct keygen_settings {
  std::string file;
};

struct serve_settings {
  std::string url;
  placement place;
  std::size_t max_clients = 16384;
  std::size_t max_memory = std::size_t{2} << 30;
  std::optional<int> gpu = std::nullopt;
};

struct ping_settings {
  std::string url;
  std::uint64_t count = 5;
  std::size_t size = 64;
  duration timeout = std::chrono::seconds(60);
};

struct workload;

struct bench_settings {
  const workload* test = nullptr;
  std::string url;
  std::optional<std::size_t> size;
  std::optional<std::size_t> beside;
  std::optional<std::size_t> working_set;
  std::uint64_t connections = 1;
  std::uint64_t idle = 0;
  std::uint64_t in_flight = 1;
  bool plain = false;
  std::optional<int> gpu;
  duration length = std::chrono::seconds(2);
  duration timeout = std::chrono::seconds(60);
  placement place;
  bool json = false;
};

struct verify_settings {
  /// Large enough to go without a copy.
  static constexpr std::size_t least_size = std::size_t{256} << 10;

  std::string url;
  std::size_t size = std::size_t{64} << 20;
  duration length = std::chrono::seconds(1);
  duration timeout = std::chrono::seconds(60);
  std::string report_file = "rdmio-verify.json";
  placement place;
  bool json = false;
};

struct pipe_settings {
  std::string url;
  bool listen = false;
};

result<void> run(const devices_settings& settings);
result<void> run(const doctor_settings& settings);
result<void> run(const keygen_settings& settings);
result<void> run(const serve_settings& settings);
result<void> run(const ping_settings& settings);
result<void> run(const bench_settings& settings);
result<void> run(const verify_settings& settings);
result<void> run(const pipe_settings& settings);

}  // namespace rdmio::cli
