#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>

namespace rdmio::cli {

/// Page-aligned memory. It is left untouched, so that even a large block costs no time until used.
class byte_block {
 public:
  explicit byte_block(std::size_t size)
      : start_(static_cast<std::byte*>(::operator new(size, page))), size_(size) {}

  std::span<std::byte> span() const noexcept { return {start_.get(), size_}; }

 private:
  static constexpr std::align_val_t page{4096};

  struct release {
    void operator()(std::byte* start) const noexcept { ::operator delete(start, page); }
  };

  std::unique_ptr<std::byte, release> start_;
  std::size_t size_;
};

}  // namespace rdmio::cli
