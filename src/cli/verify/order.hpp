#pragma once

#include <rdmio/window.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

// How `verify` works the server's memory. Each order gets one answer: "+" and any text,
// or "-" and why it failed.

namespace rdmio::cli {

/// What the server does with a range of its memory. The numbers never change.
enum class verb : std::uint8_t {
  /// Answers with a piece of its host's description, from `offset`. The end is an empty piece.
  describe,
  fill,
  check,
  /// Receives the next message into the range, and checks it.
  take,
  /// Sends the range, ahead of the answer.
  give,
  /// Answers with the name of a window, which replaces any earlier one.
  expose,
  /// These two end that window, with `revoke` or by destroying it, and fill the range at once.
  revoke,
  destroy,
  /// These two are its own one-sided operations, on the client's window.
  read,
  write,
};

struct order {
  using encoded = std::array<std::byte, 32 + remote_window::encoded_size>;

  encoded encode() const noexcept;
  static result<order> decode(std::span<const std::byte> bytes);

  verb what = verb::describe;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// Of the pattern to fill in or check.
  std::uint64_t seed = 0;
  remote_window far = {};
};

}  // namespace rdmio::cli
