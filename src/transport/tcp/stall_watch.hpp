#pragma once

#include <rdmio/clock.hpp>

#include <cstdint>

namespace rdmio::detail {

/// Finds a cut link while the peer's TCP window is closed, when Linux before 6.15 lets its probes
/// drift up to two minutes apart.
///
/// The peer's socket is idle then, so its kernel sends keepalives. Their absence counts only once
/// two have been seen close together, since the peer may have a longer timeout or be a proxy.
class stall_watch {
 public:
  /// A socket's counters while the window is closed.
  struct sample {
    /// Since data last left.
    duration age{};
    std::uint64_t bytes_moved = 0;
    std::uint32_t segments_in = 0;
    std::uint32_t probes_sent = 0;
    bool probe_unanswered = false;
  };

  explicit stall_watch(duration peer_timeout) noexcept : timeout_(peer_timeout) {}

  /// Call it eight times in each `peer_timeout`.
  bool peer_fell_silent(const sample& now) noexcept {
    const std::uint32_t unasked = now.segments_in - now.probes_sent;
    if (!counting_ || now.bytes_moved != last_.bytes_moved || now.age < last_.age) {
      // An answer that is still on its way would pass for a keepalive.
      counting_ = !now.probe_unanswered;
      last_ = now;
      unasked_ = unasked;
      heard_by_ = now.age;
      keepalive_after_ = -timeout_;
      return false;
    }
    // Only early on: the kernel's count of probes stops at a limit, and later ones would pass for
    // keepalives. If that happens this soon, they are frequent enough themselves.
    if (now.age <= timeout_ * 5 / 4 && static_cast<std::int32_t>(unasked - unasked_) > 0) {
      unasked_ = unasked;
      if (now.age - keepalive_after_ <= timeout_ * 5 / 8) keeps_alive_ = true;
      keepalive_after_ = last_.age;
    }
    if (now.segments_in != last_.segments_in) heard_by_ = now.age;
    last_ = now;
    return keeps_alive_ && now.age - heard_by_ >= timeout_ * 11 / 16;
  }

 private:
  duration timeout_;
  sample last_;
  bool counting_ = false;
  /// The most segments so far that cannot have been answers to our probes.
  std::uint32_t unasked_ = 0;
  duration heard_by_{};
  /// The age just before the last keepalive, or far in the past.
  duration keepalive_after_{};
  bool keeps_alive_ = false;
};

}  // namespace rdmio::detail
