#include "memory/registrar.hpp"

#include <algorithm>
#include <atomic>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/fork.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t most_bases = 128;

struct registration_totals {
  std::atomic<std::size_t> count = 0;
  std::atomic<std::size_t> bytes_outside_pools = 0;
};

registration_totals& totals() noexcept { return process_wide<registration_totals>(); }

/// The kernel pins whole pages, and none of a dma-buf.
std::size_t pinned_by(const memory_part& bytes) noexcept {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data) % page_size();
  return bytes.on_device ? 0 : round_up(lead + bytes.size, page_size());
}

unsigned local_access(const memory_part& bytes) noexcept {
  return bytes.writable ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0;
}

/// As the packet pools' spare blocks do, it leaves the last quarter to new connections.
std::optional<locked_share> spare_share(std::size_t size) noexcept {
  return locked_share::take(round_up(size, page_size()), locked_share::budget() / 4 * 3);
}

}  // namespace

std::size_t registration::count() noexcept { return totals().count; }
std::size_t registration::bytes_outside_pools() noexcept { return totals().bytes_outside_pools; }

registration::registration(const memory_part& bytes, std::optional<locked_share> taken,
                           verbs::memory_region made) noexcept
    : share(std::move(taken)),
      memory(std::move(made)),
      outside_pools_(share ? 0 : pinned_by(bytes)) {
  ++totals().count;
  totals().bytes_outside_pools += outside_pools_;
}

registration::~registration() {
  --totals().count;
  totals().bytes_outside_pools -= outside_pools_;
}

result<registration_ptr> registrar::make(const memory_part& bytes, unsigned access,
                                         std::optional<locked_share> share) {
  const auto attempt = [&] {
    if (!bytes.on_device)
      return verbs::memory_region::create(domain_, {bytes.data, bytes.size}, access);
    return verbs::memory_region::create_from_dmabuf(
        domain_, bytes.home->file(), bytes.home->file_offset_of(bytes.data), bytes.size,
        reinterpret_cast<std::uintptr_t>(bytes.data), access);
  };
  auto made = attempt();
  if (!made && made.error() == errc::no_resources && drop_bases()) made = attempt();
  if (!made) return failure(made.error());
  return std::make_shared<registration>(bytes, std::move(share), std::move(*made));
}

result<registration_ptr> registrar::whole(region& home) noexcept try {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = wholes_.find(&home); known != wholes_.end()) return known->second;
  }
  const memory_part bytes = home.whole();
  auto share = home.kind().pooled ? spare_share(bytes.size) : std::nullopt;
  if (home.kind().pooled && !share) {
    // So that there is room the next time.
    drop_bases();
    return failure(locked_share::refusal(bytes.size));
  }
  home.note(shared_from_this());
  // Without the lock, since pinning gigabytes takes long and other loops use this device too.
  auto made = make(bytes, local_access(bytes) | (may_bind(home) ? unsigned{IBV_ACCESS_MW_BIND} : 0),
                   std::move(share));
  if (!made) return made;
  const std::scoped_lock lock(mutex_);
  return wholes_.try_emplace(&home, *made).first->second;
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

result<registration_ptr> registrar::exactly(const memory_part& bytes, unsigned access) noexcept {
  return or_out_of_memory([&] { return make(bytes, access, std::nullopt); });
}

result<registration_ptr> registrar::window_base(const memory_part& bytes) noexcept try {
  const unsigned access = local_access(bytes) | IBV_ACCESS_MW_BIND;
  if (bytes.home == nullptr) return exactly(bytes, access);
  if (may_bind(*bytes.home)) {
    if (auto all = whole(*bytes.home)) return all;
  }
  {
    const std::scoped_lock lock(mutex_);
    const auto known = std::ranges::find_if(bases_, [&](const base& kept) {
      return kept.bytes.home == bytes.home && kept.bytes.data == bytes.data &&
             kept.bytes.size == bytes.size && kept.bytes.writable == bytes.writable;
    });
    if (known != bases_.end()) {
      known->used_lately = true;
      bases_.splice(bases_.begin(), bases_, known);
      return known->made;
    }
  }
  bytes.home->note(shared_from_this());
  auto made = make(bytes, access, spare_share(bytes.size));
  if (!made || !(*made)->share) return made;
  const std::scoped_lock lock(mutex_);
  bases_.push_front({bytes, *made});
  if (bases_.size() > most_bases) bases_.pop_back();
  return made;
} catch (const std::bad_alloc&) {
  return failure(out_of_memory());
}

bool registrar::drop_bases() noexcept {
  const std::scoped_lock lock(mutex_);
  return !std::exchange(bases_, {}).empty();
}

void registrar::trim() noexcept {
  const std::scoped_lock lock(mutex_);
  bases_.remove_if([](base& kept) { return !std::exchange(kept.used_lately, false); });
}

void registrar::forget(const region& gone) noexcept {
  registration_ptr released_after_the_lock;
  const std::scoped_lock lock(mutex_);
  if (auto known = wholes_.extract(&gone)) released_after_the_lock = std::move(known.mapped());
  bases_.remove_if([&](const base& kept) { return kept.bytes.home == &gone; });
}

}  // namespace rdmio::detail
