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
                                 std::size_t cap) noexcept
    : block_pool(loop, std::min(most_lent, cap / 4)),
      domain_(domain),
      own_limit_(loop.options().pool_limit),
      cap_(cap) {}

result<block_ptr> registered_pool::take(std::uint8_t size_class) {
  if (reserve_[size_class] == nullptr && refill_spares(size_class)) return pop(free_[size_class]);
  if (reserve_[size_class] == nullptr && !grow(size_class, true)) {
    free_unused();
    if (const auto grown = grow(size_class, true); !grown) return failure(grown.error());
  }
  return pop(reserve_[size_class]);
}

bool registered_pool::refill_spares(std::uint8_t size_class) noexcept {
  collect();
  if (free_[size_class] == nullptr && !spares_exhausted_[size_class]) {
    spares_exhausted_[size_class] = !grow(size_class, false);
  }
  return free_[size_class] != nullptr;
}

block_ptr registered_pool::pop(block*& first) noexcept {
  auto& taken = static_cast<chunk_block&>(*std::exchange(first, first->next_free));
  ++taken.owner->in_use;
  taken.owner->used_lately = true;
  mark_usable(taken.data, capacity_of(taken));
  return hand_out(taken);
}

void registered_pool::push(block& freed) noexcept {
  free_lists& lists = static_cast<chunk_block&>(freed).owner->reserve ? reserve_ : free_;
  freed.next_free = std::exchange(lists[freed.size_class], &freed);
  mark_unusable(freed.data, capacity_of(freed));
}

void registered_pool::recycle(block& returned) noexcept {
  --static_cast<chunk_block&>(returned).owner->in_use;
  push(returned);
}

result<void> registered_pool::grow(std::uint8_t size_class, bool reserve) {
  const std::size_t least = round_up(capacity_of(size_class), page_size());
  // Chunks double, but stay small beside the cap, since one block in use keeps a whole chunk.
  const std::size_t most = std::min(huge_page_size, cap_ / 16);
  std::size_t size = std::min(
      most, std::bit_ceil(std::max({class_bytes_[size_class], 4 * least, first_chunk_size})));
  for (;; size /= 2) {
    auto added = add_chunk(size_class, std::max(least, size / page_size() * page_size()), reserve);
    if (added || size <= least || added.error() != errc::no_resources) return added;
  }
}

result<void> registered_pool::add_chunk(std::uint8_t size_class, std::size_t size, bool reserve) {
  const auto ceiling = [reserve](std::size_t whole) { return reserve ? whole : whole / 4 * 3; };
  const auto refuse = [size](const std::string& why) {
    return failure(errc::no_resources,
                   "cannot register " + format_size(size) + " more for buffers: " + why);
  };
  if (bytes_ + size > ceiling(own_limit_)) {
    return refuse("the loop's pool_limit is " + format_size(own_limit_) + " (raise it)");
  }
  const std::size_t budget = locked_share::budget();
  auto share = locked_share::take(size, ceiling(budget));
  if (!share) {
    return refuse("the locked-memory limit is " + format_size(2 * budget) +
                  ", and pools keep to half (raise `ulimit -l`)");
  }
  auto memory = pages::allocate(size);
  if (!memory) return failure(memory.error());
  auto region = verbs::memory_region::create(domain_, memory->bytes(), IBV_ACCESS_LOCAL_WRITE);
  if (!region) return failure(region.error());

  const std::size_t capacity = capacity_of(size_class);
  chunk& added =
      chunks_.emplace_back(chunk{std::move(*share), std::move(*memory), std::move(*region),
                                 std::vector<chunk_block>(size / capacity)});
  added.reserve = reserve;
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
  class_bytes_[size_class] += size;
  return {};
}

void registered_pool::trim() noexcept {
  collect();
  free_idle_chunks();
  for (chunk& kept : chunks_) kept.used_lately = false;
  spares_exhausted_.reset();
}

void registered_pool::free_unused() noexcept {
  for (chunk& kept : chunks_) kept.used_lately = false;
  free_idle_chunks();
}

void registered_pool::free_idle_chunks() noexcept {
  const auto idle = [](const chunk& candidate) {
    return candidate.in_use == 0 && !candidate.used_lately;
  };
  if (std::ranges::none_of(chunks_, idle)) return;
  const auto remove_idle = [&](block*& first) {
    for (block** link = &first; *link != nullptr;) {
      if (idle(*static_cast<chunk_block*>(*link)->owner)) {
        *link = (*link)->next_free;
      } else {
        link = &(*link)->next_free;
      }
    }
  };
  std::ranges::for_each(free_, remove_idle);
  std::ranges::for_each(reserve_, remove_idle);
  for (const chunk& candidate : chunks_) {
    if (!idle(candidate)) continue;
    bytes_ -= candidate.memory.bytes().size();
    class_bytes_[candidate.blocks.front().size_class] -= candidate.memory.bytes().size();
  }
  chunks_.remove_if(idle);
}

}  // namespace rdmio::detail
