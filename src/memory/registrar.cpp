#include "memory/registrar.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail {
namespace {

result<registration_ptr> once_made(registration_ptr begun) noexcept {
  if (const auto status = begun->status(); !status) return failure(status.error());
  return begun;
}

}  // namespace

result<registration_ptr> registrar::start_whole(loop_core& loop, region& home, unsigned access) {
  const memory_part bytes = home.whole();
  // As the packet pools' spare blocks do, it leaves the last quarter to new connections.
  auto share = home.kind().pooled ? locked_share::take(round_up(bytes.size, page_size()),
                                                       locked_share::budget() / 4 * 3)
                                  : std::nullopt;
  if (home.kind().pooled && !share) return failure(locked_share::refusal(bytes.size));
  return registration::start(loop, shared_domain(), bytes, access, std::move(share));
}

result<registration_ptr> registrar::whole(loop_core& loop, region& home, ordering least) noexcept
    try {
  std::unique_lock lock(mutex_);
  if (!regions_.contains(&home)) {
    lock.unlock();
    home.note(shared_from_this());
    lock.lock();
  }
  known_region& known = regions_[&home];
  for (;;) {
    const bool is_relaxed =
        known.whole && (known.whole->access() & IBV_ACCESS_RELAXED_ORDERING) != 0;
    if (!known.whole || (is_relaxed && least == ordering::strict)) {
      unsigned access = least == ordering::relaxed ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0;
      if (home.kind().writable && !known.read_only) access |= IBV_ACCESS_LOCAL_WRITE;
      // The kernel pins memory for writing if windows may be bound to it, and binds none to a
      // dma-buf.
      if (has_windows_ && (access & IBV_ACCESS_LOCAL_WRITE) != 0 && !home.on_device())
        access |= IBV_ACCESS_MW_BIND;
      // First, so that the two need not fit the locked-memory limit together.
      known.whole.reset();
      if (auto begun = assign(known.whole, start_whole(loop, home, access)); !begun)
        return failure(begun.error());
    }
    auto made = once_made(known.whole);
    if (made || made.error() == errc::would_block) return made;
    const bool was_writable =
        (std::exchange(known.whole, nullptr)->access() & IBV_ACCESS_LOCAL_WRITE) != 0;
    if (made.error() != errc::unsupported || !was_writable || home.on_device()) return made;
    known.read_only = true;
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
  auto begun = registration::start(loop, shared_domain(), bytes, access, std::nullopt);
  if (bytes.size > registration::largest_on_loop) tries.push_back(begun);
  return once_made(std::move(begun));
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

result<registration_ptr> registrar::window_base(loop_core& loop, const memory_part& bytes,
                                                registration_tries& tries) noexcept try {
  const unsigned access = IBV_ACCESS_MW_BIND | (bytes.writable ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (bytes.home == nullptr) return exactly(loop, bytes, access, tries);
  bytes.home->note(shared_from_this());
  const std::scoped_lock lock(mutex_);
  auto& bases = regions_[bytes.home].bases;
  std::erase_if(bases, [](const auto& base) { return base.expired(); });
  for (const auto& base : bases) {
    if (auto alive = base.lock(); alive && alive->is_for(domain_, bytes, access)) return alive;
  }
  auto made = exactly(loop, bytes, access, tries);
  if (made) bases.emplace_back(*made);
  return made;
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

bool registrar::can_afford(const memory_part& bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto known = regions_.find(bytes.home);
  if (known != regions_.end() && known->second.whole) return true;
  const memory_part pinned = bytes.home != nullptr ? bytes.home->whole() : bytes;
  return (bytes.home != nullptr && bytes.home->kind().pooled) ||
         registration::bytes_outside_pools() + pinned.size <= locked_share::budget();
}

void registrar::forget(const region& gone) noexcept {
  registration_ptr released_after_the_lock;
  const std::scoped_lock lock(mutex_);
  if (auto known = regions_.extract(&gone))
    released_after_the_lock = std::move(known.mapped().whole);
}

}  // namespace rdmio::detail
