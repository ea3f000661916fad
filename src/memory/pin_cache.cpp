#include "memory/pin_cache.hpp"

#include <mutex>

#include "base/fork.hpp"

namespace rdmio::detail {
namespace {

struct cache_registry {
  std::mutex mutex;
  list<pin_cache> caches;
};

cache_registry& all_caches() noexcept { return process_wide<cache_registry>(); }

std::uintptr_t start_of(const memory_part& bytes) noexcept {
  return reinterpret_cast<std::uintptr_t>(bytes.data);
}

std::uintptr_t end_of(const memory_part& bytes) noexcept { return start_of(bytes) + bytes.size; }

}  // namespace

pin_cache::pin_cache(loop_core& loop) : limit_(loop.options().registration_cache) {
  const std::scoped_lock lock(all_caches().mutex);
  all_caches().caches.push_back(*this);
}

pin_cache::~pin_cache() {
  const std::scoped_lock lock(all_caches().mutex);
  unlink();
}

pin_cache::counters pin_cache::counts() const {
  const std::scoped_lock lock(all_caches().mutex);
  return counts_;
}

pin_cache::by_start::iterator pin_cache::first_past(std::uintptr_t address) noexcept {
  const auto after = index_.upper_bound(address);
  if (after == index_.begin()) return after;
  const auto before = std::prev(after);
  return end_of((*before->second)->whole()) > address ? before : after;
}

pin_cache::by_start::iterator pin_cache::drop(by_start::iterator entry, by_age& dropped) noexcept {
  counts_.bytes -= (*entry->second)->whole().size;
  dropped.splice(dropped.end(), regions_, entry->second);
  return index_.erase(entry);
}

void pin_cache::drop_overlapping(const memory_part& bytes, by_age& dropped) noexcept {
  auto entry = first_past(start_of(bytes));
  while (entry != index_.end() && entry->first < end_of(bytes)) entry = drop(entry, dropped);
}

std::shared_ptr<region> pin_cache::find_or_add(const memory_part& bytes) {
  by_age dropped;
  const std::scoped_lock lock(all_caches().mutex);
  if (const auto near = first_past(start_of(bytes)); near != index_.end()) {
    const memory_part held = (*near->second)->whole();
    if (start_of(held) <= start_of(bytes) && end_of(held) >= end_of(bytes) &&
        (held.writable || !bytes.writable)) {
      ++counts_.hits;
      regions_.splice(regions_.end(), regions_, near->second);
      return regions_.back();
    }
  }
  ++counts_.misses;
  auto made = std::make_shared<region>(byte_view(bytes.data, bytes.size),
                                       region::traits{.writable = bytes.writable});
  if (bytes.size > limit_) return made;
  drop_overlapping(bytes, dropped);
  while (counts_.bytes + bytes.size > limit_ || regions_.size() == most_entries)
    drop(index_.find(start_of(regions_.front()->whole())), dropped);
  // So that a lack of memory leaves it in neither.
  by_age added{made};
  index_.emplace(start_of(bytes), added.begin());
  regions_.splice(regions_.end(), added);
  counts_.bytes += bytes.size;
  return made;
}

void pin_cache::invalidate_everywhere(const memory_part& bytes) noexcept {
  by_age dropped;
  cache_registry& registry = all_caches();
  const std::scoped_lock lock(registry.mutex);
  for (pin_cache* cache = registry.caches.first(); cache != nullptr;
       cache = registry.caches.after(*cache)) {
    cache->drop_overlapping(bytes, dropped);
  }
}

}  // namespace rdmio::detail
