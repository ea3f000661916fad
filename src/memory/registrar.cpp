#include "memory/registrar.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr duration pause_after_failure = std::chrono::seconds(1);

result<registration_ptr> once_made(registration_ptr begun) noexcept {
  if (const auto status = begun->status(); !status) return failure(status.error());
  return begun;
}

}  // namespace

unsigned registrar::access_for(const memory_part& all, const known_region& known,
                               ordering least) const noexcept {
  if (!all.writable || known.read_only) return IBV_ACCESS_RELAXED_ORDERING;
  unsigned access = IBV_ACCESS_LOCAL_WRITE;
  // The kernel pins memory for writing if windows may be bound to it, and binds none to a dma-buf.
  if (has_windows_ && !all.on_device) access |= IBV_ACCESS_MW_BIND;
  // A strict one may have to fit the locked-memory limit beside it.
  if (least == ordering::relaxed && all.size <= locked_share::budget() / 4)
    access |= IBV_ACCESS_RELAXED_ORDERING;
  return access;
}

registration_ptr registrar::find_or_start(loop_core& loop, region& home, ordering least) {
  constexpr unsigned relaxed_writes = IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_LOCAL_WRITE;
  std::unique_lock lock(mutex_);
  if (!regions_.contains(&home)) {
    lock.unlock();
    home.note(shared_from_this());
    lock.lock();
  }
  known_region& known = regions_[&home];
  if (known.whole && !(known.failed_until && loop.now() >= *known.failed_until) &&
      (least == ordering::relaxed || (known.whole->access() & relaxed_writes) != relaxed_writes))
    return known.whole;
  const auto made = std::make_shared<registration>(
      domain_, home.whole(), access_for(home.whole(), known, least), home.kind().pooled);
  registration_ptr replaced = std::exchange(known.whole, made);
  known.failed_until.reset();
  // These take long, and other loops use this device too.
  lock.unlock();
  replaced.reset();
  made->start(loop, shared_from_this());
  return made;
}

/// Records a failure. True if the region should be tried again, for reading only.
bool registrar::give_up_writing(loop_core& loop, const region& home,
                                const registration_ptr& failed) {
  const bool unwritable = failed->status().error() == errc::unsupported && !home.on_device() &&
                          (failed->access() & IBV_ACCESS_LOCAL_WRITE) != 0;
  const std::scoped_lock lock(mutex_);
  known_region& known = regions_[&home];
  known.read_only |= unwritable;
  if (known.whole != failed) return unwritable;
  if (gpu_behind(&home) != nullptr && failed->status().error() == errc::unsupported) {
    known.failed_until = time_point::max();
  } else if (unwritable || !failed->is_large()) {
    known.whole.reset();
  } else if (!known.failed_until) {
    known.failed_until = later(loop.now(), pause_after_failure);
  }
  return unwritable;
}

result<registration_ptr> registrar::whole(loop_core& loop, region& home, ordering least) noexcept
    try {
  for (;;) {
    const registration_ptr begun = find_or_start(loop, home, least);
    auto made = once_made(begun);
    if (made || made.error() == errc::would_block || !give_up_writing(loop, home, begun))
      return made;
  }
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

result<registration_ptr> registrar::exactly(loop_core& loop, const memory_part& bytes,
                                            unsigned access, registration_tries& tries) noexcept
    try {
  for (const registration_ptr& begun : tries) {
    if (begun->is_for(domain_, bytes, access)) return once_made(begun);
  }
  auto begun = std::make_shared<registration>(domain_, bytes, access, false);
  if (begun->is_large()) tries.push_back(begun);
  begun->start(loop, shared_from_this());
  return once_made(std::move(begun));
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

result<registration_ptr> registrar::window_base(loop_core& loop, const memory_part& bytes,
                                                registration_tries& tries) noexcept try {
  const unsigned access = IBV_ACCESS_MW_BIND | (bytes.writable ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (bytes.home == nullptr) return exactly(loop, bytes, access, tries);
  bytes.home->note(shared_from_this());
  std::unique_lock lock(mutex_);
  auto& bases = regions_[bytes.home].bases;
  std::erase_if(bases, [](const auto& base) { return base.expired(); });
  for (const auto& base : bases) {
    if (auto alive = base.lock(); alive && alive->is_for(domain_, bytes, access)) return alive;
  }
  lock.unlock();
  auto made = exactly(loop, bytes, access, tries);
  lock.lock();
  if (made) bases.emplace_back(*made);
  return made;
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

result<void> registrar::check_affordable(const memory_part& bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto known = regions_.find(bytes.home);
  const std::size_t size = bytes.home != nullptr ? bytes.home->whole().size : bytes.size;
  if (bytes.on_device || (known != regions_.end() && known->second.whole) ||
      (bytes.home != nullptr && bytes.home->kind().pooled) ||
      registration::bytes_outside_pools() + size <= locked_share::budget())
    return {};
  return failure(worded(errc::no_resources, [size] {
    return "pinning " + format_size(size) +
           " more would take over half of the locked-memory limit of " +
           format_size(2 * locked_share::budget()) + " (raise `ulimit -l`)";
  }));
}

bool registrar::has_refused(const region& home) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto known = regions_.find(&home);
  return known != regions_.end() && known->second.failed_until == time_point::max();
}

void registrar::forget(const region& gone) noexcept {
  registration_ptr released_after_the_lock;
  const std::scoped_lock lock(mutex_);
  if (auto known = regions_.extract(&gone))
    released_after_the_lock = std::move(known.mapped().whole);
}

}  // namespace rdmio::detail
