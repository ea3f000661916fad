#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rdmio::detail {

/// Memory for coroutine frames and callbacks once the heap has run out. Neither has a way to report
/// that, and without them a server could not even drop a client. Thread-safe.
class frame_reserve {
 public:
  /// Null if it has no room.
  static void* take(std::size_t size) noexcept;
  static void give_back(void* memory, std::size_t size) noexcept;

  static bool holds(const void* memory) noexcept {
    return reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(&slots) <
           sizeof slots;
  }
  /// Whether half of it is in use. Listeners then refuse clients, each of which would need more.
  static bool is_low() noexcept;

 private:
  static constexpr std::size_t slot_size = 4096;
  static constexpr std::size_t slot_count = 64;

  static std::uint64_t bits_for(std::size_t size) noexcept;

  alignas(slot_size) static inline std::array<std::byte, slot_count * slot_size> slots;
  /// One bit for each slot.
  static inline std::atomic<std::uint64_t> in_use = 0;
};

}  // namespace rdmio::detail
