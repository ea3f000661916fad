#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/loop.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "cli/commands.hpp"
#include "cli/gpu/gpu_block.hpp"
#include "cli/histogram.hpp"
#include "cli/service.hpp"

namespace rdmio::cli {

/// What a workload runs on.
struct bench_session {
  loop& owner;
  std::string_view url;
  service_request request;
  /// Connected to the service that the workload names.
  connection& peer;
  /// Both have `request.room()` bytes.
  std::span<const std::byte> outgoing;
  std::span<std::byte> incoming;
  /// The same bytes. They lie in `buffer`s if the workload wants that.
  memory_view source;
  memory_view destination;
  /// With `--gpu`, `source` and `destination` are copies on the GPU, and this holds the second.
  const gpu_block* gpu_destination = nullptr;
  /// The service that gives the large replies of `--beside`.
  std::optional<service_request> beside = std::nullopt;
  /// Calls under way at once.
  std::uint64_t in_flight = 1;
  /// With `--working-set`, which is `request.size` then.
  std::optional<std::size_t> block_size = std::nullopt;

  std::span<const std::byte> payload() const noexcept { return outgoing.first(request.size); }
  std::span<const std::byte> marker() const noexcept {
    return outgoing.first(request.marker_size());
  }
  bool on_gpu() const noexcept { return gpu_destination != nullptr; }
  /// Compares the first `size` bytes of `destination` with the payload.
  result<void> verify_reply(std::size_t size) const;
};

struct tally {
  /// Those that the server has confirmed.
  std::uint64_t messages = 0;
  /// For all connections together. Left empty by a workload that times no single operation.
  histogram& times;
  /// The same for the large calls of `--beside`.
  histogram& beside_times;
  /// Set by a workload that also spends time on other things: when it began and ended counting.
  std::optional<std::pair<time_point, time_point>> span = std::nullopt;
};

/// One test of `rdmio bench`.
struct workload {
  std::string_view name;
  std::string_view summary;
  service_kind service;
  std::size_t default_size;
  std::size_t least_size = 0;
  std::size_t most_size = largest_message;
  /// What each of `tally::messages` stands for, in the plural.
  std::string_view unit = "messages";
  /// What `tally::times` holds, once multiplied by `time_scale`.
  std::string_view timed = {};
  double time_scale = 1;
  bool takes_gpu = false;
  /// Handles at least one message and goes on until `over`. It leaves nothing in flight, so that it
  /// can run again.
  task<result<void>> (*run)(const bench_session& session, const bool& over, tally& counted);
};

std::span<const workload> workloads() noexcept;

}  // namespace rdmio::cli
