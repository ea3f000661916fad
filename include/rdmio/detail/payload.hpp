#pragma once

#include <rdmio/detail/language.hpp>

#include <concepts>
#include <cstddef>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace rdmio::detail {

using byte_view = std::span<const std::byte>;

template <class T>
concept byte_like =
    std::same_as<T, std::byte> || std::same_as<T, char> || std::same_as<T, unsigned char>;

template <class T>
concept has_bytes = requires(const T& value) {
  { value.bytes() } -> std::convertible_to<byte_view>;
};

template <class T>
concept c_string = std::same_as<std::remove_cvref_t<T>, const char*> ||
                   std::same_as<std::remove_cvref_t<T>, char*>;

template <class T>
concept char_array = std::is_array_v<std::remove_cvref_t<T>> &&
                     std::same_as<std::remove_extent_t<std::remove_cvref_t<T>>, char>;

template <class T>
concept byte_range = std::ranges::contiguous_range<T> && std::ranges::sized_range<T> &&
                     byte_like<std::ranges::range_value_t<T>>;

/// Bytes that can be received into, and that outlive the expression which names them.
template <class T>
concept fillable = byte_range<T> && std::ranges::borrowed_range<T> &&
                   std::ranges::output_range<T, std::ranges::range_value_t<T>>;

template <fillable T>
std::span<std::byte> room_of(T&& bytes) noexcept {
  return std::as_writable_bytes(std::span(std::ranges::data(bytes), std::ranges::size(bytes)));
}

/// Anything that can be sent: text, a contiguous range of bytes, or an object with `bytes()`.
template <class T>
concept payload = c_string<T> || byte_range<T> || has_bytes<std::remove_cvref_t<T>>;

template <payload T>
byte_view view_of(T&& part) noexcept {
  if constexpr (c_string<T>) {
    return std::as_bytes(std::span<const char>(std::string_view(part)));
  } else if constexpr (char_array<T>) {
    static_assert(std::is_const_v<std::remove_reference_t<T>>,
                  "a char array could mean its text or all of it: pass a string_view or a span");
    // A literal's NUL is not part of it.
    return std::as_bytes(
        std::span(part, std::size(part) - (part[std::size(part) - 1] == 0 ? 1 : 0)));
  } else if constexpr (byte_range<T>) {
    return std::as_bytes(std::span(std::ranges::data(part), std::ranges::size(part)));
  } else {
    return part.bytes();
  }
}

}  // namespace rdmio::detail
