#pragma once

#include <rdmio/verbs/memory_window.hpp>

#include "memory/registrar.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class card_path;

/// A memory window bound to the bytes. Where none can be had, it is a registration of just them
/// with `shared_keys`, and else one without remote rights.
struct card_exposure final : exposure, list_hook<card_exposure> {
  card_exposure(card_path& owner, const memory_part& offered, unsigned granted) noexcept
      : path(owner), bytes(offered), access(granted) {}
  ~card_exposure() override;

  bool ends_at_once() const noexcept override;
  void close() noexcept override;

  card_path& path;
  memory_part bytes;
  unsigned access;
  registrar::ordering order = registrar::ordering::relaxed;
  /// Before the window, which must go first.
  registration_ptr base;
  verbs::memory_window window;
  bool bound = false;
  bool closing = false;
};

}  // namespace rdmio::detail
