#pragma once

#include <rdmio/detail/language.hpp>

#include <cstddef>
#include <cstdint>

namespace rdmio::detail {

/// Where a link takes its next frame.
class link_cursor {
 public:
  virtual ~link_cursor() = default;

  std::size_t room() const noexcept { return static_cast<std::size_t>(limit_ - cursor_); }
  std::byte* cursor() const noexcept { return cursor_; }

  /// Adds the frame that has been written at the cursor.
  void commit(std::size_t size) noexcept {
    cursor_ += size;
    if (!holding_) send_or_hold();
  }

 protected:
  /// Hands over the first frame of a turn.
  virtual void send_first() noexcept = 0;

  std::byte* cursor_ = nullptr;
  std::byte* limit_ = nullptr;
  /// Whether frames wait for the end of the turn.
  bool holding_ = false;

 private:
  friend class send_lane;

  /// As numbers, since both ends may be null.
  bool has_room(std::size_t size) const noexcept {
    return reinterpret_cast<std::uintptr_t>(cursor_) + size <=
           reinterpret_cast<std::uintptr_t>(limit_);
  }
  RDMIO_INLINE void send_or_hold(std::uint64_t turn) noexcept {
    if (last_turn_ == turn) [[unlikely]]
      return on_later_frame();
    last_turn_ = turn;
    send_first();
  }
  void send_or_hold() noexcept;
  void on_later_frame() noexcept;

  /// The turn in which a frame last left at once.
  std::uint64_t last_turn_ = 0;
};

}  // namespace rdmio::detail
