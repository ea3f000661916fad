#pragma once

#include <rdmio/detail/payload.hpp>

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

// Everything on our wires is little-endian.

namespace rdmio::detail {

template <std::unsigned_integral T>
constexpr T little_endian(T value) noexcept {
  return std::endian::native == std::endian::little ? value : std::byteswap(value);
}

template <std::unsigned_integral T>
T load(const std::byte* from) noexcept {
  T value;
  std::memcpy(&value, from, sizeof value);
  return little_endian(value);
}

template <std::unsigned_integral T>
void store(std::byte* to, T value) noexcept {
  value = little_endian(value);
  std::memcpy(to, &value, sizeof value);
}

/// `memcpy` that allows the null pointers of empty spans.
inline void copy_bytes(std::byte* to, byte_view from) noexcept {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

/// `alignment` is a power of two.
constexpr std::size_t round_up(std::size_t size, std::size_t alignment) noexcept {
  return (size + alignment - 1) & ~(alignment - 1);
}

inline std::string_view as_text(byte_view bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class byte_writer {
 public:
  template <std::unsigned_integral T>
  byte_writer& put(T value) {
    bytes_.resize(bytes_.size() + sizeof value);
    store(bytes_.data() + bytes_.size() - sizeof value, value);
    return *this;
  }

  byte_writer& put_text(std::string_view text) {
    const std::size_t start = bytes_.size();
    bytes_.resize(start + text.size());
    copy_bytes(bytes_.data() + start, view_of(text));
    return *this;
  }

  std::vector<std::byte> take() noexcept { return std::move(bytes_); }

 private:
  std::vector<std::byte> bytes_;
};

/// Reads fields in order. Past the end it gives zeros and turns bad, so one check at the end will
/// do.
class byte_reader {
 public:
  explicit byte_reader(byte_view bytes) noexcept : left_(bytes) {}

  template <std::unsigned_integral T>
  T get() noexcept {
    const byte_view field = get_bytes(sizeof(T));
    return field.empty() ? T{} : load<T>(field.data());
  }

  byte_view get_bytes(std::size_t size) noexcept {
    good_ = good_ && size <= left_.size();
    if (!good_) return {};
    const byte_view field = left_.first(size);
    left_ = left_.subspan(size);
    return field;
  }

  std::string_view get_text(std::size_t size) noexcept { return as_text(get_bytes(size)); }
  bool good() const noexcept { return good_; }

 private:
  byte_view left_;
  bool good_ = true;
};

}  // namespace rdmio::detail
