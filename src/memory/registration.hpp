#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>

#include <atomic>
#include <memory>
#include <optional>

#include "loop/workers.hpp"
#include "memory/locked_budget.hpp"

namespace rdmio::detail {

class registration;

/// Shared, because a transfer on one thread may use what another thread replaces.
using registration_ptr = std::shared_ptr<const registration>;

/// Some of users' memory, registered with one device or about to be. Thread-safe.
class registration {
 public:
  /// Pinning more would hold a loop up for about half a millisecond or longer.
  static constexpr std::size_t largest_on_loop = std::size_t{4} << 20;

  /// How many the process has.
  static std::size_t count() noexcept;
  /// What those pin that hold no `locked_share`.
  static std::size_t bytes_outside_pools() noexcept;

  /// A large one is made on a worker thread of `loop`, which shares `domain` and touches no byte.
  static registration_ptr start(loop_core& loop,
                                std::shared_ptr<const verbs::protection_domain> domain,
                                const memory_part& bytes, unsigned access,
                                std::optional<locked_share> share);

  registration(const verbs::protection_domain& domain, const memory_part& bytes, unsigned access,
               std::optional<locked_share> share) noexcept
      : domain_(&domain), bytes_(bytes), access_(access), share_(std::move(share)) {}
  registration(const registration&) = delete;
  ~registration();

  bool is_for(const verbs::protection_domain& domain, const memory_part& bytes,
              unsigned access) const noexcept {
    return domain_ == &domain && bytes_.data == bytes.data && bytes_.size == bytes.size &&
           access_ == access;
  }
  unsigned access() const noexcept { return access_; }
  /// It is `errc::would_block` while the worker runs.
  result<void> status() const noexcept;
  /// Only once that is success.
  const verbs::memory_region& memory() const noexcept { return *memory_; }

 private:
  void make() noexcept;
  std::size_t pinned_outside_pools() const noexcept;

  const verbs::protection_domain* domain_;
  memory_part bytes_;
  unsigned access_;
  std::optional<locked_share> share_;
  result<verbs::memory_region> memory_;
  std::atomic<bool> finished_ = false;
  std::optional<worker_call> worker_;
};

}  // namespace rdmio::detail
