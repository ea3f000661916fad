#pragma once

#include <rdmio/rdmio.hpp>

#include <algorithm>

namespace rdmio::test {

inline constexpr bool buffers_are_on_gpu = false;

inline std::string_view text_of(memory_view bytes) {
  return {reinterpret_cast<const char*>(bytes.bytes().data()), bytes.size()};
}

inline buffer holding(result<buffer> made, std::string_view text) {
  std::ranges::copy(std::as_bytes(std::span(text)), made.value().data());
  return std::move(*made);
}

inline void spoil(buffer& all, char with) { std::ranges::fill(all.bytes(), std::byte(with)); }

}  // namespace rdmio::test
