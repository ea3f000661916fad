#include "memory/registered_pool.hpp"

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t first_chunk_size = std::size_t{64} << 10;
constexpr std::size_t most_lent = std::size_t{8} << 20;

}  // namespace

pool_ptr<registered_pool> registered_pool::create(loop_core& loop,
                                                  const verbs::protection_domain& domain) {
  const std::size_t cap = std::min(loop.options().pool_limit, locked_share::budget());
  return pool_ptr<registered_pool>(std::make_unique<registered_pool>(loop, domain, cap).release());
}

registered_pool::registered_pool(loop_core& loop, const verbs::protection_domain& domain,
                                 std::size_t cap)
    : block_pool(loop, std::min(most_lent, cap / 4)),
      domain_(domain),
      own_limit_(loop.options().pool_limit),
      cap_(cap) {}

result<block_ptr> registered_pool::take(std::uint8_t size_class) noexcept {
  shelf& reserve = reserve_[size_class];
  if (reserve.source == nullptr && refill_spares(size_class)) return pop(spare_[size_class]);
  if (reserve.source == nullptr && !grow(size_class, true)) {
    free_unused();
    if (const auto grown = grow(size_class, true); !grown) return failure(grown.error());
  }
  return pop(reserve);
}

bool registered_pool::refill_spares(std::uint8_t size_class) noexcept {
  collect();
  if (spare_[size_class].source == nullptr && !spares_exhausted_[size_class]) {
    spares_exhausted_[size_class] = !grow(size_class, false);
  }
  return spare_[size_class].source != nullptr;
}

bool registered_pool::is_stray(const block& held) const noexcept {
  const chunk& owner = *static_cast<const chunk_block&>(held).owner;
  return owner.place->source != nullptr && owner.place->source->serial < owner.serial;
}

void registered_pool::rehome(block_ptr& held) noexcept {
  if (is_stray(*held)) held = pop(*static_cast<chunk_block&>(*held).owner->place);
}

void registered_pool::shelf::find_source() noexcept {
  const auto found =
      std::ranges::find_if(all, [](const chunk& candidate) { return candidate.free != nullptr; });
  source = found != all.end() ? &*found : nullptr;
}

block_ptr registered_pool::pop(shelf& from) noexcept {
  chunk& source = *from.source;
  block& taken = *std::exchange(source.free, source.free->next_free);
  ++source.in_use;
  source.used_lately = true;
  if (source.free == nullptr) from.find_source();
  mark_usable(taken.data, capacity_of(taken));
  return hand_out(taken);
}

void registered_pool::push(chunk_block& freed) noexcept {
  freed.next_free = std::exchange(freed.owner->free, &freed);
  chunk*& source = freed.owner->place->source;
  if (source == nullptr || freed.owner->serial < source->serial) source = freed.owner;
  mark_unusable(freed.data, capacity_of(freed));
}

void registered_pool::recycle(block& returned) noexcept {
  auto& freed = static_cast<chunk_block&>(returned);
  --freed.owner->in_use;
  push(freed);
}

result<void> registered_pool::grow(std::uint8_t size_class, bool reserve) noexcept {
  const std::size_t least = round_up(capacity_of(size_class), page_size());
  // Chunks double, but stay small beside the cap, since one block in use keeps a whole chunk.
  const std::size_t most = std::min(huge_page_size, cap_ / 16);
  std::size_t size =
      std::min(most, std::bit_ceil(std::max({spare_[size_class].bytes + reserve_[size_class].bytes,
                                             4 * least, first_chunk_size})));
  for (;; size /= 2) {
    auto added = or_out_of_memory([&] {
      return add_chunk(size_class, std::max(least, size / page_size() * page_size()), reserve);
    });
    if (added || size <= least || added.error() != errc::no_resources) return added;
  }
}

result<void> registered_pool::add_chunk(std::uint8_t size_class, std::size_t size, bool reserve) {
  const auto ceiling = [reserve](std::size_t whole) { return reserve ? whole : whole / 4 * 3; };
  if (bytes_ + size > ceiling(own_limit_)) {
    return failure(errc::no_resources, "cannot register " + format_size(size) +
                                           " more for buffers: the loop's pool_limit is " +
                                           format_size(own_limit_) + " (raise it)");
  }
  auto share = locked_share::take(size, ceiling(locked_share::budget()));
  if (!share) return failure(locked_share::refusal(size));
  auto memory = pages::allocate(size, node_);
  if (!memory) return failure(memory.error());
  // Only completions announce what lands here.
  auto region = verbs::memory_region::create(domain_, memory->bytes(),
                                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
  if (!region) return failure(region.error());

  const std::size_t capacity = capacity_of(size_class);
  shelf& place = (reserve ? reserve_ : spare_)[size_class];
  chunk& added = place.all.emplace_back(
      chunk{std::move(*share), std::move(*memory), std::move(*region),
            std::vector<chunk_block>(size / capacity), &place, chunks_made_++});
  std::byte* data = added.memory.bytes().data();
  for (chunk_block& made : added.blocks) {
    made.key = added.region.local_key();
    made.size_class = size_class;
    made.data = std::exchange(data, data + capacity);
    made.home = this;
    made.owner = &added;
    push(made);
  }
  bytes_ += size;
  place.bytes += size;
  return {};
}

void registered_pool::trim() noexcept {
  collect();
  free_idle_chunks();
  forget_use();
  spares_exhausted_.reset();
}

void registered_pool::deregister() noexcept {
  for (auto* shelves : {&spare_, &reserve_}) {
    for (shelf& each : *shelves) {
      for (chunk& kept : each.all) kept.region = {};
    }
  }
}

void registered_pool::free_unused() noexcept {
  forget_use();
  free_idle_chunks();
}

void registered_pool::forget_use() noexcept {
  for (auto* shelves : {&spare_, &reserve_}) {
    for (shelf& each : *shelves) {
      for (chunk& kept : each.all) kept.used_lately = false;
    }
  }
}

void registered_pool::free_idle_chunks() noexcept {
  const auto give_up_if_idle = [this](const chunk& candidate) {
    if (candidate.in_use > 0 || candidate.used_lately) return false;
    const std::span leaving = candidate.memory.bytes();
    mark_usable(leaving.data(), leaving.size());
    bytes_ -= leaving.size();
    candidate.place->bytes -= leaving.size();
    return true;
  };
  for (auto* shelves : {&spare_, &reserve_}) {
    for (shelf& each : *shelves) {
      each.all.remove_if(give_up_if_idle);
      each.find_source();
    }
  }
}

}  // namespace rdmio::detail
