#pragma once

#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>

#include <array>
#include <vector>

namespace rdmio::campaign {

/// Locks all that a fabric's `locked_memory_limit` has left, so that every registration is refused.
class ballast {
 public:
  ballast() {
    alignas(4096) static std::array<std::byte, std::size_t{256} << 10> pages;
    for (const std::size_t size : {pages.size(), std::size_t{4096}}) {
      while (auto made = verbs::memory_region::create(domain_, std::span(pages).first(size), 0))
        regions_.push_back(std::move(*made));
    }
  }

 private:
  verbs::device device_ = verbs::device::open("sim0").value();
  verbs::protection_domain domain_ = verbs::protection_domain::create(device_).value();
  std::vector<verbs::memory_region> regions_;
};

}  // namespace rdmio::campaign
