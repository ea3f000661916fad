#pragma once

#include <array>
#include <cstddef>

#include "base/sanitizer.hpp"

namespace rdmio::detail {

/// Freed coroutine frames and callback nodes, kept so that steady work allocates nothing.
/// Each piece is an ordinary allocation, so one loop may cache what another handed out.
class frame_cache {
 public:
  frame_cache() = default;
  frame_cache(const frame_cache&) = delete;
  ~frame_cache();

  /// Null if there is none of that size.
  void* take(std::size_t size) noexcept;
  /// False if the cache has no room for it.
  bool keep(void* memory, std::size_t size) noexcept;

  static constexpr std::size_t step = 64;
  static constexpr std::size_t rounded(std::size_t size) noexcept {
    return (size + step - 1) / step * step;
  }

 private:
  struct piece {
    piece* next;
  };

  static constexpr std::size_t largest = 4096;

  std::array<piece*, largest / step + 1> free_{};
  /// The sanitizer should see each frame freed.
  std::size_t room_ = under_sanitizer() ? 0 : std::size_t{1} << 20;
};

}  // namespace rdmio::detail
