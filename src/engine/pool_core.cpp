#include "engine/pool_core.hpp"

#include <algorithm>

#include "engine/lease_core.hpp"

namespace rdmio {
namespace detail {
namespace {

result<void> check_regions(const std::vector<pool_region>& regions, std::size_t block_bytes) {
  if (regions.empty() || regions.size() > max_pool_regions) {
    return bad_argument("a pool has 1 to " + counted(max_pool_regions, "region") + ", not " +
                        std::to_string(regions.size()));
  }
  const std::size_t size = regions[0].bytes.size();
  if (size == 0) return bad_argument("region 0 is empty");
  if (block_bytes == 0) return bad_argument("block_bytes must be at least 1");
  std::vector<std::pair<std::uintptr_t, std::size_t>> starts;
  for (const pool_region& each : regions) {
    const auto name = [&] { return "region " + std::to_string(starts.size()); };
    const auto has = [&] { return name() + " has " + counted(each.bytes.size(), "byte"); };
    if (each.bytes.data() == nullptr && !each.bytes.empty())
      return bad_argument(name() + " is null");
    if (each.bytes.size() % block_bytes != 0)
      return bad_argument(has() + ", which is no multiple of block_bytes, " +
                          std::to_string(block_bytes));
    if (each.bytes.size() != size)
      return bad_argument(has() + " and region 0 has " + std::to_string(size) +
                          " (give each size a pool of its own)");
    starts.emplace_back(reinterpret_cast<std::uintptr_t>(each.bytes.data()), starts.size());
  }
  std::ranges::sort(starts);
  const auto overlap = std::ranges::adjacent_find(
      starts, [size](const auto& one, const auto& next) { return next.first - one.first < size; });
  if (overlap == starts.end()) return {};
  return bad_argument("regions " + std::to_string(overlap[0].second) + " and " +
                      std::to_string(overlap[1].second) + " overlap");
}

/// One fence covers a whole pool, and a fence belongs to one GPU.
result<memory_location> locate_all(const std::vector<pool_region>& regions) {
  const auto words = [](const memory_location& place) {
    return place.gpu ? "on GPU " + std::to_string(*place.gpu) : "in the host's memory";
  };
  auto first = locate(regions[0].bytes.data());
  for (std::size_t i = 1; first && i < regions.size(); ++i) {
    auto next = locate(regions[i].bytes.data());
    if (!next) return next;
    if (next->gpu != first->gpu) {
      return bad_argument("region " + std::to_string(i) + " is " + words(*next) +
                          " and region 0 is " + words(*first) + " (give each a pool of its own)");
    }
  }
  return first;
}

/// The numbers are below `blocks`.
std::optional<std::int64_t> find_repeated(const std::vector<std::int64_t>& numbers,
                                          std::size_t blocks) {
  // A bit for each block is quickest, unless the list is short beside the pool.
  if (blocks / 512 > numbers.size()) {
    std::vector sorted = numbers;
    std::ranges::sort(sorted);
    const auto repeated = std::ranges::adjacent_find(sorted);
    return repeated == sorted.end() ? std::nullopt : std::optional(*repeated);
  }
  std::vector<bool> seen(blocks);
  for (const std::int64_t each : numbers) {
    if (seen[each]) return each;
    seen[each] = true;
  }
  return std::nullopt;
}

/// Reports the release when the regions and their owner have gone.
struct released_memory {
  engine_promise released;
  pool_memory memory;
};

}  // namespace

engine_operation<engine_pool> pool_core::open(const std::shared_ptr<engine_core>& engine,
                                              const std::vector<pool_region>& regions,
                                              std::size_t block_bytes, pool_options options) {
  auto sound = engine->usable();
  if (sound) sound = check_regions(regions, block_bytes);
  const auto place = sound ? locate_all(regions) : std::unexpected(sound.error());
  if (!place) return failed_operation<engine_pool>(place.error().with_context("cannot register"));

  const bool borrows = !options.owner;
  pool_memory made{std::move(options), {}, block_bytes, place->gpu};
  // The caller waits, so that no other thread ever has a copy of a pool that borrows.
  engine_thread& thread = engine->next_thread();
  sound = thread.call([&]() -> result<void> {
    for (const auto& [bytes, writable] : regions) {
      const std::span changeable(const_cast<std::byte*>(bytes.data()), bytes.size());
      auto pinned = writable ? thread.owner().pin(changeable) : thread.owner().pin(bytes);
      if (!pinned) return std::unexpected(pinned.error());
      made.regions.push_back(std::move(*pinned));
    }
    return {};
  });
  if (!sound) return failed_operation<engine_pool>(sound.error());
  const bool writable = std::ranges::all_of(regions, &pool_region::writable);
  auto core = std::make_shared<pool_core>(engine, std::move(made), writable);
  core->with_engine_.emplace(engine->closing(), closer{core});
  return engine_operation<engine_pool>(engine_job::completed(
      std::make_shared<engine_pool>(std::make_shared<pool_handle>(std::move(core), borrows))));
}

pool_core::pool_core(std::shared_ptr<engine_core> owner, pool_memory memory, bool writable)
    : engine(std::move(owner)),
      shape{memory.regions[0].size() / memory.block_bytes, memory.regions.size(),
            memory.block_bytes},
      gpu(memory.gpu),
      writable_(writable),
      released_(std::make_shared<engine_job>(engine_job::kind::release)) {
  auto held = std::make_shared<released_memory>(
      released_memory{engine_promise(released_), std::move(memory)});
  held->released.set({});
  memory_ = {held, &held->memory};
}

void pool_core::closer::operator()() const noexcept {
  if (const auto open = pool.lock()) static_cast<void>(open->close());
}

result<std::shared_ptr<const block_set>> pool_core::select(block_list blocks, bool is_destination,
                                                           gpu_stream after) {
  if (const auto open = engine->usable(); !open) return std::unexpected(open.error());
  if (!blocks.location) return std::unexpected(blocks.location.error());
  if (blocks.location->gpu) return not_on_host("the list of blocks");
  if (blocks.numbers.size() > max_listed_blocks) {
    return std::unexpected(
        error(errc::too_large, "a list has at most " + counted(max_listed_blocks, "block") +
                                   ", not " + std::to_string(blocks.numbers.size())));
  }
  for (const std::int64_t each : blocks.numbers) {
    if (static_cast<std::uint64_t>(each) >= shape.blocks) {
      return bad_argument("block " + std::to_string(each) + " is out of range: the pool has " +
                          counted(shape.blocks, "block"));
    }
  }
  if (is_destination) {
    if (!writable_) return bad_argument("the pool's memory is read-only, and would be written");
    if (const auto repeated = find_repeated(blocks.numbers, shape.blocks))
      return bad_argument("block " + std::to_string(*repeated) +
                          " is named twice as a destination");
  }
  std::unique_lock lock(mutex_);
  auto held = memory_;
  lock.unlock();
  if (!held) return std::unexpected(pool_closed());
  auto idle = gpu_fence::record(held->regions[0], after);
  if (!idle) return std::unexpected(idle.error());
  return std::make_shared<const block_set>(
      block_set{std::move(held), std::move(blocks.numbers), std::move(*idle)});
}

engine_operation<> pool_core::close() noexcept {
  // In a forked child, the job fails by itself.
  if (engine->inherited()) return engine_operation<>(released_);
  std::unique_lock lock(mutex_);
  const auto own_share = std::move(memory_);
  lock.unlock();
  closing_.request_stop();
  return engine_operation<>(released_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): it waits only where that is allowed
pool_handle::~pool_handle() {
  if (!borrows_) return;
  const engine_operation<> released = core->close();
  if (nonblocking_scope::is_open()) return;
  while (core->engine->is_polled() && !released.done()) core->engine->next_thread().poll();
  static_cast<void>(released.wait());
}

}  // namespace detail

std::size_t engine_pool::regions() const noexcept { return handle_->core->shape.regions; }
std::size_t engine_pool::blocks() const noexcept { return handle_->core->shape.blocks; }
std::size_t engine_pool::block_bytes() const noexcept { return handle_->core->shape.block_bytes; }
std::optional<int> engine_pool::gpu() const noexcept { return handle_->core->gpu; }
engine_operation<> engine_pool::close() const { return handle_->core->close(); }

result<engine_lease> engine_pool::lease(block_list blocks, rights allowed, detail::any_duration ttl,
                                        gpu_stream after) const {
  auto made =
      detail::lease_core::grant(handle_->core, std::move(blocks), allowed, ttl.value, after);
  if (!made) return std::unexpected(made.error().with_context("cannot lease"));
  return engine_lease(std::move(*made));
}

}  // namespace rdmio
