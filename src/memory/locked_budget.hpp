#pragma once

#include <rdmio/error.hpp>

#include <cstddef>
#include <optional>
#include <utility>

#include "base/fork.hpp"

namespace rdmio::detail {

/// A share of the memory that all pools of the process may pin together: half of the locked-memory
/// limit, which leaves the rest for the cards' queues and for the program. Thread-safe.
class locked_share {
 public:
  /// The whole budget. The limit is read anew each time, since a program may raise it.
  static std::size_t budget() noexcept;
  static std::size_t used() noexcept;
  /// Nothing if that would take the total past `ceiling`.
  static std::optional<locked_share> take(std::size_t size, std::size_t ceiling) noexcept;
  /// What to tell the user then.
  static error refusal(std::size_t size) noexcept;

  locked_share(locked_share&& other) noexcept : size_(std::exchange(other.size_, 0)) {}
  ~locked_share();

 private:
  explicit locked_share(std::size_t size) noexcept : size_(size) {}

  std::size_t size_;
  fork_mark made_;
};

}  // namespace rdmio::detail
