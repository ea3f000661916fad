#pragma once

#include <rdmio/error.hpp>
#include <rdmio/memory.hpp>

#include <cstdint>
#include <string>
#include <utility>

namespace rdmio::detail {

/// Records for the whole process who serves the atomics on some bytes. A card's atomics are not
/// atomic with a processor's or another card's, so a word must have only one server. Thread-safe.
class atomic_claim {
 public:
  /// `device` is the card that would serve them, or empty for the processor. The processor takes a
  /// card's place if it serves some of these bytes already; any other clash fails.
  static result<atomic_claim> make(const memory_part& bytes, std::string device);

  atomic_claim() = default;
  atomic_claim(atomic_claim&& other) noexcept
      : device_(std::move(other.device_)), range_(std::exchange(other.range_, {})) {}
  atomic_claim& operator=(atomic_claim&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(range_, other.range_);
    return *this;
  }
  ~atomic_claim();

  bool by_card() const noexcept { return !device_.empty(); }

 private:
  std::string device_;
  std::pair<std::uintptr_t, std::uintptr_t> range_;
};

}  // namespace rdmio::detail
