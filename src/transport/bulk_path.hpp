#pragma once

#include <cstddef>
#include <cstdint>

namespace rdmio::detail {

/// Registered bytes, for one SEND or one receive.
struct bulk_piece {
  /// mlx5 places a receive this short only when its completion is polled, with the processor.
  static constexpr std::uint32_t longest_placed_late = 64;

  std::byte* data = nullptr;
  std::uint32_t size = 0;
  std::uint32_t local_key = 0;
  /// So many other bytes go first, into host memory. Then no SEND, however short, can make the
  /// processor write to a GPU.
  bool padded = false;
};

/// Each tells of the oldest of its kind that has been posted.
class bulk_events {
 public:
  virtual void on_sent() noexcept = 0;
  /// With its padding.
  virtual void on_received(std::uint32_t size) noexcept = 0;

 protected:
  ~bulk_events() = default;
};

/// A queue pair whose SENDs go from users' memory to users' memory, so that no key leaves a host.
/// Its link carries the set-up frames, by turns, and reports its loss.
class bulk_path {
 public:
  /// How many SENDs, and how many receives, each end may have posted.
  virtual std::uint32_t depth() const noexcept = 0;
  virtual std::uint32_t largest_piece() const noexcept = 0;
  virtual bool can_pad() const noexcept = 0;

  virtual void report_to(bulk_events& events) noexcept = 0;
  /// False if the link has failed. The peer must not be asked for the bytes then.
  virtual bool post_receive(const bulk_piece& into) noexcept = 0;
  /// The peer must have posted its receive.
  virtual void post_send(const bulk_piece& from) noexcept = 0;
  /// Closes the link. After this nothing touches the posted bytes.
  virtual void cut() noexcept = 0;

 protected:
  ~bulk_path() = default;
};

}  // namespace rdmio::detail
