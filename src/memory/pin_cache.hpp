#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>

#include "loop/loop_core.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

/// A loop's registration cache: the regions of recent pins, which later pins of the same bytes
/// share. One lock guards the caches of all loops, since any thread may invalidate.
class pin_cache final : public service, public list_hook<pin_cache> {
 public:
  static constexpr std::size_t most_entries = 4096;

  struct counters {
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;
    std::size_t bytes = 0;
  };

  explicit pin_cache(loop_core& loop);
  pin_cache(const pin_cache&) = delete;
  ~pin_cache() override;

  /// A region that holds `bytes`, with at least their rights.
  std::shared_ptr<region> find_or_add(const memory_part& bytes);
  counters counts() const;

  static void invalidate_everywhere(const memory_part& bytes) noexcept;

 private:
  using by_age = std::list<std::shared_ptr<region>>;
  using by_start = std::map<std::uintptr_t, by_age::iterator>;

  /// The first entry that ends after `address`.
  by_start::iterator first_past(std::uintptr_t address) noexcept;
  /// These move regions to `dropped`, to be deregistered after the lock is released.
  by_start::iterator drop(by_start::iterator entry, by_age& dropped) noexcept;
  void drop_overlapping(const memory_part& bytes, by_age& dropped) noexcept;

  std::size_t limit_;
  /// The least recently used first. No two overlap.
  by_age regions_;
  by_start index_;
  counters counts_;
};

}  // namespace rdmio::detail
