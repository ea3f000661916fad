#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>

#include <atomic>
#include <memory>
#include <optional>

#include "loop/workers.hpp"
#include "memory/locked_budget.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

class registration;

/// Shared, because a transfer on one thread may use what another thread replaces.
using registration_ptr = std::shared_ptr<const registration>;

/// Some of users' memory, registered with one device or about to be. Thread-safe.
class registration : public std::enable_shared_from_this<registration> {
 public:
  /// Pinning more would hold a loop up for about half a millisecond or longer.
  static constexpr std::size_t largest_on_loop = std::size_t{4} << 20;

  /// How many the process has.
  static std::size_t count() noexcept;
  /// What those pin that hold no `locked_share`.
  static std::size_t bytes_outside_pools() noexcept;
  /// How many of them are of a GPU's memory, in each way.
  static std::size_t count_by_dmabuf() noexcept;
  static std::size_t count_by_peer_memory() noexcept;

  /// With `pooled` it counts against the pools' half of the locked-memory limit.
  registration(const verbs::protection_domain& domain, const memory_part& bytes, unsigned access,
               bool pooled) noexcept
      : domain_(&domain),
        bytes_(bytes),
        access_(access),
        pooled_(pooled),
        gpu_(gpu_behind(bytes)),
        is_large_(gpu_ != nullptr || (bytes.size > largest_on_loop && !bytes.on_device)) {}
  registration(const registration&) = delete;
  ~registration();

  /// Call it once. A large one is made on a worker thread of `loop`, which shares `domain`.
  void start(loop_core& loop, std::shared_ptr<const void> domain) noexcept;

  bool is_for(const verbs::protection_domain& domain, const memory_part& bytes,
              unsigned access) const noexcept {
    return domain_ == &domain && bytes_.data == bytes.data && bytes_.size == bytes.size &&
           access_ == access;
  }
  /// A dma-buf has no pages to pin, and a GPU's driver may block for any size.
  bool is_large() const noexcept { return is_large_; }
  unsigned access() const noexcept { return access_; }
  /// It is `errc::would_block` until it has been made or has failed.
  result<void> status() const noexcept;
  /// Only once that is success.
  const verbs::memory_region& memory() const noexcept { return *memory_; }

 private:
  void make() noexcept;
  result<verbs::memory_region> make_on_gpu();
  std::size_t pinned_outside_pools() const noexcept;

  const verbs::protection_domain* domain_;
  memory_part bytes_;
  unsigned access_;
  bool pooled_;
  gpu* gpu_;
  bool is_large_;
  /// The total that it counts in, if it is of a GPU's memory.
  std::atomic<std::size_t>* way_ = nullptr;
  std::optional<locked_share> share_;
  result<verbs::memory_region> memory_;
  std::atomic<bool> finished_ = false;
  std::optional<worker_call> worker_;
};

}  // namespace rdmio::detail
