#pragma once

#include <rdmio/sim.hpp>

#include <memory>
#include <span>

namespace rdmio::campaign {

/// GPU memory for a workload, so that only a program that asks for it needs the fake driver.
class gpu_supply {
 public:
  struct allocation {
    std::span<char> on_gpu;
    /// The same bytes, as a kernel finds them.
    std::span<char> seen;
  };

  virtual ~gpu_supply() = default;

  /// It lasts for as long as this does.
  virtual allocation allocate(std::size_t size) = 0;
};

using gpu_supplier = std::unique_ptr<gpu_supply> (*)(sim::fabric& cards, std::uint64_t seed);

}  // namespace rdmio::campaign
