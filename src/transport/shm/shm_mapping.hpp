#pragma once

#include <rdmio/error.hpp>

#include "base/descriptor.hpp"
#include "memory/pages.hpp"
#include "transport/shm/ring.hpp"

namespace rdmio::detail {

inline constexpr std::size_t smallest_ring = std::size_t{16} << 10;
inline constexpr std::size_t largest_ring = std::size_t{64} << 20;

/// A sealed memfd that holds one ring: a page for its `ring_control`, then its data. It has no name
/// in any file system, and nobody can shrink it under a mapping.
result<descriptor> create_ring_file(std::size_t ring_size) noexcept;

inline constexpr std::size_t largest_arena = std::size_t{1} << 30;

struct own_arena {
  descriptor file;
  pages memory;
};

/// A sealed memfd of `size` bytes and one page more, which only this mapping can write to. Its
/// pages are made when they are first touched.
result<own_arena> create_arena(std::size_t size) noexcept;
result<pages> map_peer_arena(const descriptor& file) noexcept;
/// Whether it is sealed against writing, as an arena is and a window is not.
bool is_arena(const descriptor& file) noexcept;
/// Whether it is shared memory of a fixed size, as an arena and a window are.
bool is_sealed(const descriptor& file) noexcept;

struct window_file {
  descriptor file;
  pages shared;
  pages copy_on_write;
};

/// A sealed memfd of `size` bytes and one page more, which the peer can write too.
result<window_file> create_window_file(std::size_t size) noexcept;
result<pages> map_peer_window(const descriptor& file) noexcept;

class ring_mapping {
 public:
  /// Checks that `file`, which may come from the peer, is such a memfd.
  static result<ring_mapping> map(const descriptor& file) noexcept;

  ring_view view() const noexcept { return view_; }
  void reset() noexcept { memory_ = {}; }

 private:
  ring_mapping(pages memory, ring_view view) noexcept : memory_(std::move(memory)), view_(view) {}

  pages memory_;
  ring_view view_;
};

}  // namespace rdmio::detail
