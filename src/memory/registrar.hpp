#pragma once

#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "memory/locked_budget.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

struct registration {
  /// How many the process has.
  static std::size_t count() noexcept;
  /// What those pin that hold no `locked_share`.
  static std::size_t bytes_outside_pools() noexcept;

  registration(const memory_part& bytes, std::optional<locked_share> taken,
               verbs::memory_region made) noexcept;
  registration(const registration&) = delete;
  ~registration();

  std::optional<locked_share> share;
  verbs::memory_region memory;

 private:
  std::size_t outside_pools_;
};

/// Shared, because a transfer on one thread may use what another thread evicts.
using registration_ptr = std::shared_ptr<const registration>;

/// Registers users' memory with one device. No registration that it keeps has remote rights.
/// Thread-safe.
class registrar : public std::enable_shared_from_this<registrar> {
 public:
  /// `domain` must outlive every call but `forget`. `bindable` says whether memory windows may be
  /// bound to whole regions.
  registrar(const verbs::protection_domain& domain, bool bindable) noexcept
      : domain_(domain), bindable_(bindable) {}

  /// All of a region, kept for as long as it lasts.
  result<registration_ptr> whole(region& home) noexcept;
  /// Just these bytes, for as long as the caller holds it.
  result<registration_ptr> exactly(const memory_part& bytes, unsigned access) noexcept;
  /// Just these bytes, to bind memory windows to. The latest few of regions are kept.
  result<registration_ptr> window_base(const memory_part& bytes) noexcept;

  /// Drops the window bases that have not been used since the last call.
  void trim() noexcept;
  void forget(const region& gone) noexcept;

 private:
  struct base {
    memory_part bytes;
    registration_ptr made;
    bool used_lately = true;
  };

  result<registration_ptr> make(const memory_part& bytes, unsigned access,
                                std::optional<locked_share> share);
  bool drop_bases() noexcept;
  /// The kernel pins memory for writing if windows may be bound to it, and binds none to a dma-buf.
  bool may_bind(const region& home) const noexcept {
    return bindable_ && home.kind().writable && !home.on_device();
  }

  const verbs::protection_domain& domain_;
  bool bindable_;
  std::mutex mutex_;
  std::unordered_map<const region*, registration_ptr> wholes_;
  /// The latest used first.
  std::list<base> bases_;
};

}  // namespace rdmio::detail
