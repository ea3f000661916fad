#pragma once

#include <cstddef>
#include <span>

namespace rdmio::detail {

/// Takes the bytes of a fragment that is not a message's.
class fragment_target {
 public:
  /// Where the `left` bytes go just now. Empty if they are to be dropped.
  virtual std::span<std::byte> sink(std::size_t left) const noexcept = 0;
  /// It may end the connection.
  virtual void on_filled(std::size_t size, bool last) noexcept = 0;

 protected:
  ~fragment_target() = default;
};

}  // namespace rdmio::detail
