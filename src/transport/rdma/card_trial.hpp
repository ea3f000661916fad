#pragma once

#include <rdmio/verbs/device.hpp>

#include <cstdint>
#include <string_view>

namespace rdmio::detail {

enum class window_support {
  none,
  /// Advertised, but none can be made.
  absent,
  unbindable,
  /// The trial could not run.
  untried,
  /// A window's key opens all of the registration that it is bound over.
  loose,
  bounded
};

std::string_view to_string(window_support found) noexcept;

/// What a card does, which is not always what it says.
struct card_findings {
  bool has_windows() const noexcept { return windows >= window_support::loose; }

  window_support windows = window_support::none;
  /// The most that may be sent inline, if the queue pair takes that much.
  std::uint32_t inline_size = 0;
};

/// Tries the card on queue pairs that are connected to themselves, in a protection domain of their
/// own. That takes some milliseconds, once for each device in a process. Thread-safe.
result<card_findings> try_card(const verbs::device& device);

}  // namespace rdmio::detail
