#pragma once

#include <array>
#include <cstdint>

#include "path/path.hpp"

namespace rdmio::detail {

/// Most control frames carry one 64-bit number.
inline constexpr std::size_t number_frame_size = frame_size(sizeof(std::uint64_t));

/// Writes such a frame at the link's cursor. The caller has made room, and commits it.
void write_number_frame(link& out, frame_type type, std::uint64_t number,
                        std::uint8_t flags = 0) noexcept;

/// The frames that pass queued messages. Each carries a running total or a latest value, so a newer
/// one replaces an unsent one of its type, and a peer cannot make them pile up.
class control_outbox {
 public:
  explicit control_outbox(const path& out) noexcept : path_(out) {}

  void post(frame_type type, std::uint64_t number, std::uint8_t flags = 0) noexcept;
  /// Sends what it can, in the order of the types. Returns whether none is left.
  bool drain() noexcept;
  bool empty() const noexcept { return due_ == 0; }

 private:
  struct entry {
    std::uint64_t number;
    std::uint8_t flags;
  };

  const path& path_;
  /// One bit for each frame type.
  unsigned due_ = 0;
  std::array<entry, static_cast<std::size_t>(frame_type::widened) + 1> entries_{};
};

}  // namespace rdmio::detail
