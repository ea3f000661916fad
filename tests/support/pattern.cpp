#include "support/pattern.hpp"

#include <random>

namespace rdmio::test {
namespace {

// A prime, so that no buffer's size is a multiple of it. Repeating one block keeps 64 MiB cheap
// under emulation.
constexpr std::size_t period = 65'521;

std::string_view block() {
  static const std::string bytes = [] {
    std::string made(period, '\0');
    std::minstd_rand random;
    for (char& byte : made) byte = static_cast<char>(random() >> 8);
    return made;
  }();
  return bytes;
}

std::string_view piece(std::size_t position, std::size_t size, std::size_t seed) {
  return block().substr((seed * 7919 + position) % period, size - position);
}

}  // namespace

std::string pattern(std::size_t size, std::size_t seed) {
  std::string made;
  made.reserve(size);
  while (made.size() < size) made += piece(made.size(), size, seed);
  return made;
}

bool is_pattern(std::string_view bytes, std::size_t size, std::size_t seed) {
  if (bytes.size() != size) return false;
  for (std::size_t position = 0; position < size;) {
    const std::string_view expected = piece(position, size, seed);
    if (bytes.substr(position, expected.size()) != expected) return false;
    position += expected.size();
  }
  return true;
}

}  // namespace rdmio::test
