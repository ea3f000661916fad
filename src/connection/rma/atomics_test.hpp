#pragma once

#include <array>

#include "connection/rma/peer_windows.hpp"
#include "connection/rma/transfer_job.hpp"

namespace rdmio::detail {

/// Tries the card's atomics on the peer's test window. Some cards give a result in the wrong byte
/// order, and some add wrongly.
class atomics_test {
 public:
  /// Starts it. It holds `wanted`, so that the peer does not end with the test window in use.
  atomics_test(one_sided& parts, peer_window& wanted) noexcept;

  /// Whether atomics may be issued, or false while that is not known.
  result<bool> passed() const noexcept;
  /// In the host's byte order.
  std::uint64_t corrected(std::uint64_t found) const noexcept {
    return verdict_ == verdict::swapped ? std::byteswap(found) : found;
  }

 private:
  enum class verdict { unknown, sound, swapped, broken };

  struct addition final : transfer_job {
    result<bool> aim() noexcept override;
    void on_done() noexcept override;

    atomics_test* test = nullptr;
  };

  void judge() noexcept;

  one_sided& parts_;
  peer_window& wanted_;
  std::array<addition, 2> additions_;
  verdict verdict_ = verdict::unknown;
};

}  // namespace rdmio::detail
