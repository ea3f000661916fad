#pragma once

#include "memory/gpu/gpu_copier.hpp"
#include "wire/gpu_codec.hpp"

namespace rdmio::detail {

class gpu_staging;

/// Copies from GPU to GPU on one host. A handle to a program's memory would open all of its
/// allocation. So the sending end copies into slots on its GPU, which only this peer has mapped,
/// and frames name those.
///
/// It serves the first GPU that asks at each end. Whatever finds no slot goes through the host.
class gpu_ring {
 public:
  explicit gpu_ring(gpu_staging& home) noexcept : home_(home) {}
  ~gpu_ring();

  /// Whether the bytes of `device` may go or come this way.
  bool serves(gpu& device) noexcept;

  // This end's slots. The first call starts to make them.
  std::optional<std::uint32_t> take_slot(gpu& device) noexcept;
  std::byte* own_slot(loop_order& filling, std::uint32_t slot) const noexcept;
  /// The peer gives it back.
  void note_sent(std::uint32_t slot) noexcept { sent_ ^= 1U << slot; }
  void drop(std::uint32_t slot) noexcept { taken_ &= ~(1U << slot); }

  // The peer's.
  const std::shared_ptr<gpu_pages>& peer_pages() const noexcept { return theirs_; }
  gpu& device() const noexcept { return *device_; }
  /// A bit for each slot.
  void release(std::uint32_t slots) noexcept;

  void on_frame(ring_state said) noexcept;
  /// Takes the pages that have been made, and tells the peer what has changed.
  void pump() noexcept;

 private:
  void give_up(const error& cause) noexcept;

  gpu_staging& home_;
  gpu* device_ = nullptr;
  order_ptr making_;
  order_ptr mapping_;
  // Shared with the copies that use them.
  std::shared_ptr<gpu_pages> ours_;
  std::shared_ptr<gpu_pages> theirs_;
  /// Slots that have yet to be sent or dropped, and one toggle for each time that one has been
  /// sent.
  std::uint32_t taken_ = 0;
  std::uint32_t sent_ = 0;
  ring_state own_;
  ring_state told_;
  ring_state peer_;
};

}  // namespace rdmio::detail
