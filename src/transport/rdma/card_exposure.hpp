#pragma once

#include <rdmio/verbs/memory_window.hpp>

#include "memory/registrar.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class card_path;

/// A memory window bound to the bytes; or, with `shared_keys` where none can be had, a registration
/// of just them.
struct card_exposure final : exposure, list_hook<card_exposure> {
  card_exposure(card_path& owner, const memory_part& offered, unsigned granted) noexcept
      : path(owner), bytes(offered), access(granted) {}
  ~card_exposure() override;

  bool busy() const noexcept override { return requests > 0; }
  void close() noexcept override;

  card_path& path;
  memory_part bytes;
  unsigned access;
  /// Before the window, which must go first.
  registration_ptr base;
  verbs::memory_window window;
  /// Its bind and its invalidation, from being wanted until they complete.
  int requests = 0;
  bool bound = false;
  bool closing = false;
};

}  // namespace rdmio::detail
