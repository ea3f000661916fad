#pragma once

#include <atomic>
#include <cstdint>

#include "memory/pages.hpp"

namespace rdmio::detail {

/// A window's pages, which both ends map. One more page follows them.
class mapped_window {
 public:
  /// What a `window_record` has as its key when the pages have been passed.
  static constexpr std::uint32_t key = 1;
  /// The most that an end of a connection has, and their most bytes in all. Its loop copies those
  /// to cut access.
  static constexpr std::size_t most = 64;
  static constexpr std::size_t largest = std::size_t{16} << 20;

  struct trailer {
    std::atomic<std::uint64_t> id;
    /// Set before the owner turns to pages of its own.
    std::atomic<std::uint32_t> cut;
  };

  static trailer& trailer_of(std::span<std::byte> all) noexcept {
    return *reinterpret_cast<trailer*>(all.last(page_size()).data());
  }

  mapped_window() = default;
  explicit mapped_window(pages all) noexcept
      : all_(std::move(all)), trailer_(&trailer_of(all_.bytes())) {}

  explicit operator bool() const noexcept { return data() != nullptr; }
  std::byte* data() const noexcept { return all_.bytes().data(); }
  std::size_t size() const noexcept { return all_.bytes().size() - page_size(); }
  std::uint64_t id() const noexcept { return trailer_->id; }
  bool is_cut() const noexcept { return trailer_->cut != 0; }

 private:
  pages all_;
  const trailer* trailer_ = nullptr;
};

}  // namespace rdmio::detail
