#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/doctor/finding.hpp"
#include "memory/gpu/pci_distance.hpp"

namespace rdmio::cli {

/// How one card reaches one GPU.
struct card_reach {
  std::string card;
  detail::pci_distance distance = detail::pci_distance::further;
  /// Why each way fails, or nothing if it works. The module is tried only if a dma-buf fails.
  std::string no_dmabuf = {};
  std::string no_peer_memory = {};

  std::string_view way() const noexcept {
    if (no_dmabuf.empty()) return "dma-buf";
    return no_peer_memory.empty() ? "peer-memory" : "staged";
  }
};

/// What trials have found of one GPU.
struct gpu_report {
  /// How many the host has.
  int count = 0;
  detail::gpu_facts facts;
  /// Why the rest is missing, or nothing.
  std::string problem;
  errc problem_code = errc::io_error;
  /// Why it cannot share memory with another process, let a card reach it, or export a dma-buf.
  /// Each is empty if it can.
  std::string no_sharing;
  std::string no_cards;
  std::string no_export;
  std::vector<card_reach> cards;

  /// The host has no driver, or no GPU. One whose driver fails to start has the same code.
  bool is_absent() const noexcept {
    return count == 0 && problem_code == errc::no_device &&
           (problem.contains("not installed") || problem.contains("NO_DEVICE") ||
            problem.contains("STUB_LIBRARY"));
  }
};

/// Opens the GPU, which gives this process a context on it for good.
gpu_report try_gpu(int number);
findings diagnose_gpu(const gpu_report& report);

}  // namespace rdmio::cli
