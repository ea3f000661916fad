#pragma once

#include <rdmio/error.hpp>

#include <utility>

namespace rdmio::detail {

/// Some of the mappings that the kernel allows a process. A process that has used them all cannot
/// even grow its heap, so those that peers make it take stop short of that. Thread-safe.
class mapping_claim {
 public:
  /// Counting takes long in a large process, so usually a recent count will do.
  enum class count { recent, now };

  /// Fails with the limit's name if too few would be left.
  static result<mapping_claim> make(int mappings, count basis = count::recent) noexcept;

  mapping_claim() = default;
  mapping_claim(mapping_claim&& other) noexcept : mappings_(std::exchange(other.mappings_, 0)) {}
  mapping_claim& operator=(mapping_claim&& other) noexcept {
    std::swap(mappings_, other.mappings_);
    return *this;
  }
  ~mapping_claim();

 private:
  int mappings_ = 0;
};

}  // namespace rdmio::detail
