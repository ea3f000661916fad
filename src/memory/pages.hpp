#pragma once

#include <rdmio/error.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "base/fork.hpp"
#include "memory/mapping_count.hpp"

namespace rdmio::detail {

inline constexpr std::size_t huge_page_size = std::size_t{2} << 20;

/// For a NUMA node: wherever the kernel likes.
inline constexpr int no_node = -1;

std::size_t page_size() noexcept;

/// Owns whole pages of address space.
class pages {
 public:
  pages() = default;
  /// Takes over what `mmap` returned.
  pages(void* start, std::size_t size, mapping_claim counted = {}) noexcept
      : counted_(std::move(counted)), start_(static_cast<std::byte*>(start), {size, {}}) {}

  /// Zeroed memory that shares no page with anything else. A multiple of 2 MiB gets
  /// explicit huge pages if there are any, else transparent ones if the kernel will.
  static result<pages> allocate(std::size_t size, int node = no_node) noexcept;

  std::span<std::byte> bytes() const noexcept { return {start_.get(), start_.get_deleter().size}; }
  /// Whether `discard_pages` works on a part of them. Of an explicit huge page the kernel frees all
  /// or nothing, and reports success either way.
  bool divisible() const noexcept { return divisible_; }
  /// Has them replace as many others, in one step. Whoever owns those owns these.
  void move_over(std::span<std::byte> others) && noexcept;

 private:
  struct unmapper {
    std::size_t size;
    /// A child may lack these pages, and have others at their address.
    fork_mark made;
    void operator()(std::byte* start) const noexcept;
  };

  mapping_claim counted_;
  std::unique_ptr<std::byte, unmapper> start_{nullptr, {0, {}}};
  bool divisible_ = false;
};

/// Asks for transparent huge pages in as much of the range as they can cover.
void prefer_huge_pages(std::span<std::byte> bytes) noexcept;
/// Keeps the kernel from joining the range into huge pages, which would fill its holes.
void avoid_huge_pages(std::span<std::byte> bytes) noexcept;
/// Gives whole pages of private memory back to the kernel. If it succeeds, they read as zeros.
bool discard_pages(std::span<std::byte> bytes) noexcept;

/// Why `mmap` has just failed, with the limit that is to blame.
error mapping_failure(std::string_view doing) noexcept;

}  // namespace rdmio::detail
