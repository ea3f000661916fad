#pragma once

#include <fcntl.h>

#include <array>
#include <charconv>
#include <optional>
#include <string_view>

#include "base/descriptor.hpp"

// Reading /proc without the heap, since it is often asked why that has run out.

namespace rdmio::detail {

/// Calls `take` with each piece of the file. False if it cannot be read.
template <class Take>
bool read_proc_file(const char* path, Take take) noexcept {
  const descriptor file(::open(path, O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> piece;
  ssize_t size = -1;
  while (file && (size = ::read(file.get(), piece.data(), piece.size())) > 0)
    take(std::string_view(piece.data(), static_cast<std::size_t>(size)));
  return size == 0;
}

/// Of a file that holds one number.
inline std::optional<long> read_proc_number(const char* path) noexcept {
  std::optional<long> found;
  read_proc_file(path, [&](std::string_view text) {
    if (long number = 0; std::from_chars(text.begin(), text.end(), number).ec == std::errc{})
      found = number;
  });
  return found;
}

}  // namespace rdmio::detail
