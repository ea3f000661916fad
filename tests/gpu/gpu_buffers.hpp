#pragma once

#include <rdmio/rdmio.hpp>

#include <string>

// What conformance/host_buffers.hpp has, with the bytes on a GPU. They last until the case has
// ended, as a program's must last for as long as its pins are in use.

namespace rdmio::test {

inline constexpr bool buffers_are_on_gpu = true;

using buffer = memory;
using shared_buffer = memory;

/// In the middle of a larger allocation, as a framework's tensor is.
memory on_gpu(std::string_view text, int number = 0);
std::span<std::byte> address_of(const memory_view& bytes);

std::string text_of(memory_view bytes);
void spoil(const memory_view& all, char with);

inline memory holding(const result<rdmio::buffer>& /*unused*/, std::string_view text) {
  return on_gpu(text);
}

}  // namespace rdmio::test
