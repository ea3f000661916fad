#include "memory/registrar.hpp"

#include <algorithm>
#include <atomic>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t most_bases = 128;

std::atomic<std::size_t> registration_count = 0;

unsigned local_access(const memory_part& bytes) noexcept {
  return bytes.writable ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0;
}

/// As the packet pools' spare blocks do, it leaves the last quarter to new connections.
std::optional<locked_share> spare_share(std::size_t size) noexcept {
  return locked_share::take(round_up(size, page_size()), locked_share::budget() / 4 * 3);
}

}  // namespace

std::size_t registration::count() noexcept { return registration_count; }

registration::registration(std::optional<locked_share> taken, verbs::memory_region made) noexcept
    : share(std::move(taken)), memory(std::move(made)) {
  ++registration_count;
}

registration::~registration() { --registration_count; }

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
  return std::make_shared<registration>(std::move(share), std::move(*made));
}

result<registration_ptr> registrar::whole(region& home) {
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
  // Without the lock, since pinning gigabytes takes long and other loops use this device too.
  auto made = make(bytes, local_access(bytes) | (may_bind(home) ? unsigned{IBV_ACCESS_MW_BIND} : 0),
                   std::move(share));
  if (!made) return made;
  home.note(shared_from_this());
  const std::scoped_lock lock(mutex_);
  return wholes_.try_emplace(&home, *made).first->second;
}

result<registration_ptr> registrar::exactly(const memory_part& bytes, unsigned access) {
  return make(bytes, access, std::nullopt);
}

result<registration_ptr> registrar::window_base(const memory_part& bytes) {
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
  auto made = make(bytes, access, spare_share(bytes.size));
  if (!made || !(*made)->share) return made;
  bytes.home->note(shared_from_this());
  const std::scoped_lock lock(mutex_);
  bases_.push_front({bytes, *made});
  if (bases_.size() > most_bases) bases_.pop_back();
  return made;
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
