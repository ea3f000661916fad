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
/// Does all three. False if there is no room.
bool send_number_frame(link& out, frame_type type, std::uint64_t number) noexcept;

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
  static constexpr std::array types{
      frame_type::grant,        frame_type::withdraw, frame_type::window,  frame_type::confirm,
      frame_type::goodbye,      frame_type::fetched,  frame_type::resend,  frame_type::narrowed,
      frame_type::widen,        frame_type::widened,  frame_type::receipt, frame_type::fence,
      frame_type::rails_wanted, frame_type::moved,    frame_type::gpu_ring};

  const path& path_;
  std::array<std::uint64_t, types.size()> numbers_{};
  std::array<std::uint8_t, types.size()> flags_{};
  /// One bit for each of `types`.
  std::uint16_t due_ = 0;
};

}  // namespace rdmio::detail
