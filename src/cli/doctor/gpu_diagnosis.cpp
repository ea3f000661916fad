#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cli/doctor/gpu_report.hpp"

namespace rdmio::cli {
namespace {

using detail::pci_distance;
using enum severity;

finding diagnose_failure(const gpu_report& report) {
  if (report.is_absent())
    return {ok, "CUDA has no driver or no GPU here, which only GPU memory needs"};
  if (report.problem_code == errc::no_resources) {
    return {warning, "it has no room for a trial: " + report.problem,
            "nvidia-smi  # lists the programs that hold its memory"};
  }
  if (report.problem.contains("DEVICE_UNAVAILABLE")) {
    return {warning, "another program has it to itself: " + report.problem,
            "nvidia-smi  # shows its compute mode, and that program"};
  }
  return {
      problem, "the GPU's driver fails: " + report.problem,
      "nvidia-smi; sudo dmesg | grep -i -e nvrm -e xid  # or hide it with CUDA_VISIBLE_DEVICES"};
}

/// The text lacks the cards' names.
finding diagnose_reach(const gpu_report& report, const card_reach& reach) {
  if (reach.no_dmabuf.empty()) return {ok, "direct, as a dma-buf"};
  if (reach.no_peer_memory.empty()) {
    return {ok, fmt::format("direct, through the peer-memory module; not as a dma-buf ({})",
                            reach.no_dmabuf)};
  }
  if (!report.no_cards.empty()) {
    return {advice, "staged through host memory: " + report.no_cards,
            "nvidia-smi  # it takes a data-centre or workstation GPU, and CUDA 11.3 or later"};
  }
  return {advice,
          fmt::format("staged through host memory: neither a dma-buf works ({}), nor the "
                      "peer-memory module ({})",
                      reach.no_dmabuf, reach.no_peer_memory),
          fmt::format("sudo modprobe nvidia-peermem  # or for dma-bufs, {}",
                      report.no_export.empty()
                          ? "use a card whose driver takes them, with rdma-core 34 or later"
                          : "install NVIDIA's open kernel modules, on Linux 5.12 or later")};
}

void add_name(std::string& list, const std::string& name) {
  list += (list.empty() ? "" : ", ") + name;
}

/// Cards that fare alike share a finding: eight GPUs with eight cards would take 64.
findings diagnose_cards(const gpu_report& report) {
  findings found;
  std::map<std::string, std::string> names;
  for (const card_reach& reach : report.cards) {
    finding next = diagnose_reach(report, reach);
    std::string& alike = names[next.text];
    if (alike.empty()) found.push_back(std::move(next));
    add_name(alike, reach.card);
  }
  for (finding& each : found) each.text = names[each.text] + ": " + each.text;
  return found;
}

finding name_nearest(const std::vector<card_reach>& cards) {
  const pci_distance least = std::ranges::min(cards, {}, &card_reach::distance).distance;
  if (least == pci_distance::further)
    return {ok, "no card is known to share its PCI switch or its socket"};
  std::string names;
  for (const card_reach& reach : cards) {
    if (reach.distance == least) add_name(names, reach.card);
  }
  return {ok, fmt::format("nearest, on the same {}: {}",
                          least == pci_distance::same_switch ? "PCI switch" : "socket", names)};
}

}  // namespace

findings diagnose_gpu(const gpu_report& report) {
  if (!report.problem.empty()) return {diagnose_failure(report)};
  findings found = diagnose_cards(report);
  if (!report.cards.empty()) found.push_back(name_nearest(report.cards));
  if (std::ranges::any_of(report.cards,
                          [](const auto& reach) { return reach.way() != "staged"; })) {
    found.push_back({ok, report.facts.orders_card_writes
                             ? "a card's writes to it need no flush"
                             : "a card's writes to it need a flush, which rdmio makes"});
  }
  if (report.no_sharing.empty()) {
    found.push_back({ok, "shm:// can copy from GPU to GPU, to a process that can map this one"});
  } else {
    found.push_back({advice, "shm:// stages even between two GPUs: " + report.no_sharing,
                     "nvidia-smi  # sharing needs a driver with virtual memory management"});
  }
  found.push_back({ok,
                   "copies to it and back work; tcp://, encrypted paths and shm:// to host memory "
                   "are staged by them"});
  return found;
}

}  // namespace rdmio::cli
