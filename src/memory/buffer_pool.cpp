#include "memory/buffer_pool.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "base/text.hpp"
#include "memory/locked_budget.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t smallest_block = 256;
constexpr auto chunk_trim_interval = std::chrono::seconds(1);

/// Powers of two, and from 8 MiB four steps to each doubling, since all of a block gets pinned.
std::size_t block_size_for(std::size_t size) noexcept {
  if (size <= huge_page_size) return std::bit_ceil(std::max(size, smallest_block));
  return round_up(size, std::max(huge_page_size, std::bit_floor(size) / 4));
}

}  // namespace

class buffer_pool::holder final : public service {
 public:
  explicit holder(loop_core& loop)
      : users(std::make_unique<buffer_pool>(loop, loop.options().buffer_limit).release()),
        messages(std::make_unique<buffer_pool>(loop, loop.options().pool_limit).release()) {
    messages->holds_messages_ = true;
  }

  pool_ptr<buffer_pool> users;
  pool_ptr<buffer_pool> messages;
};

buffer_pool& buffer_pool::for_users(loop_core& loop) { return *loop.use<holder>().users; }
buffer_pool& buffer_pool::for_messages(loop_core& loop) { return *loop.use<holder>().messages; }

pool_ptr<buffer_pool> buffer_pool::in_arena(loop_core& loop, shared_arena arena) {
  pool_ptr<buffer_pool> made(std::make_unique<buffer_pool>(loop, arena.size).release());
  made->arena_ = std::move(arena);
  return made;
}

void buffer_pool::prefer_node(loop_core& loop, int node) {
  for (buffer_pool* pool : {&for_users(loop), &for_messages(loop)}) {
    if (pool->node_ == no_node) pool->node_ = node;
  }
}

buffer_pool::buffer_pool(loop_core& loop, std::size_t cap) noexcept
    : block_pool(loop, 0), loop_(&loop), cap_(cap) {
  serve_later_.next = continuation::to<&buffer_pool::serve_waiters>(this);
  serve_from_afar_.bind(loop, serve_later_.next);
}

void buffer_pool::count(loop_stats& total) const noexcept {
  if (holds_messages_) {
    total.pool_bytes += bytes_;
    total.pool_blocks_in_use += in_use();
  } else {
    total.buffer_bytes += bytes_;
    total.buffer_bytes_in_use += bytes_in_use_;
  }
}

result<block_ptr> buffer_pool::take(std::size_t size) {
  if (size > largest_block || block_size_for(size) > cap_) {
    return failure(errc::too_large,
                   "cannot allocate " + format_size(size) + ": " +
                       (size > largest_block
                            ? "the largest buffer is " + format_size(largest_block)
                            : "the loop's buffer_limit is " + format_size(cap_) + " (raise it)"));
  }
  const std::size_t block_size = block_size_for(size);
  auto shelf = shelves_.try_emplace(block_size).first;
  if (shelf->second.empty()) collect();
  if (shelf->second.empty()) {
    const auto grown = grow(block_size, shelf->second);
    // At the limit, a block that is too large is better than waiting for a whole chunk to empty.
    while (shelf != shelves_.end() && shelf->second.empty()) ++shelf;
    if (shelf == shelves_.end()) return failure(grown.error());
  }
  chunk& source = shelf->second.front();
  block& taken = *std::exchange(source.free, source.free->next_free);
  if (source.free == nullptr) source.unlink();
  ++source.in_use;
  source.used_lately = true;
  bytes_in_use_ += source.block_size;
  mark_usable(taken.data, source.block_size);
  return hand_out(taken);
}

result<void> buffer_pool::grow(std::size_t block_size, list<chunk>& shelf) {
  // A chunk is registered whole, so it stays small beside a tight limit.
  const std::size_t usual = std::bit_floor(std::min(cap_, locked_share::budget()) / 16);
  const std::size_t least = round_up(block_size, page_size());
  std::size_t size = std::max(least, std::min(usual, huge_page_size));
  // The seal that keeps a peer from writing to an arena also forbids freeing its pages, so those
  // are used again before new ones.
  if (arena_ || bytes_ + size > cap_) free_empty_chunks(true);
  if (bytes_ + size > cap_) size = least;
  const std::span<std::byte> gap = arena_ ? gap_in_arena(size) : std::span<std::byte>();
  if (bytes_ + size > cap_ || (arena_ && gap.empty())) {
    return failure(errc::would_block, "cannot allocate " + format_size(block_size) +
                                          " more: the loop's buffer_limit of " + format_size(cap_) +
                                          " is taken, with " + format_size(bytes_in_use_) +
                                          " in buffers (raise it, or wait with `acquire`)");
  }
  auto own = arena_ ? pages() : pages::allocate(size, node_);
  if (!own) return failure(own.error());
  const std::span bytes = arena_ ? gap : own->bytes();
  chunk& added =
      chunks_.emplace_back(std::move(*own), bytes, arena_ ? arena_->serial : 0, block_size);
  added.shelf = &shelf;
  for (std::size_t i = added.blocks.size(); i-- > 0;) {
    chunk_block& made = added.blocks[i];
    made.data = bytes.data() + i * block_size;
    made.home = this;
    made.area = &added.area;
    made.owner = &added;
    push(made);
  }
  bytes_ += size;
  if (!arena_ && !trim_timer_.running())
    trim_timer_.start(*loop_, chunk_trim_interval, continuation::to<&buffer_pool::trim>(this));
  return {};
}

/// The first that is long enough, or none.
std::span<std::byte> buffer_pool::gap_in_arena(std::size_t size) {
  std::vector<memory_part> taken;
  for (chunk& each : chunks_) taken.push_back(each.area.whole());
  std::byte* start = arena_->memory.bytes().data();
  taken.push_back({start + cap_});
  std::ranges::sort(taken, {}, &memory_part::data);
  for (const memory_part& next : taken) {
    if (static_cast<std::size_t>(next.data - start) >= size) return {start, size};
    start = next.data + next.size;
  }
  return {};
}

void buffer_pool::push(chunk_block& freed) noexcept {
  chunk& owner = *freed.owner;
  freed.next_free = std::exchange(owner.free, &freed);
  if (!owner.linked()) owner.shelf->push_back(owner);
  mark_unusable(freed.data, owner.block_size);
}

void buffer_pool::recycle(block& returned) noexcept {
  auto& freed = static_cast<chunk_block&>(returned);
  --freed.owner->in_use;
  bytes_in_use_ -= freed.owner->block_size;
  push(freed);
  if (!waiting_.empty() && !serve_later_.linked()) loop_->make_ready(serve_later_);
}

void buffer_pool::free_empty_chunks(bool even_if_used_lately) noexcept {
  chunks_.remove_if([&](chunk& candidate) {
    const bool spared = std::exchange(candidate.used_lately, false) && !even_if_used_lately;
    if (candidate.in_use > 0 || spared) return false;
    bytes_ -= candidate.area.whole().size;
    return true;
  });
}

void buffer_pool::free_unused() noexcept {
  if (loop_core* const loop = std::exchange(loop_, nullptr)) {
    trim_timer_.stop();
    serve_later_.unlink();
    serve_from_afar_.revoke();
    while (!waiting_.empty()) waiting_.front().fail(*loop, errc::closed);
  }
  free_empty_chunks(true);
}

void buffer_pool::trim() noexcept {
  collect();
  free_empty_chunks(false);
  if (!chunks_.empty())
    trim_timer_.start(*loop_, chunk_trim_interval, continuation::to<&buffer_pool::trim>(this));
}

result<buffer> buffer_pool::make_buffer(std::size_t size) {
  buffer made;
  if (size == 0) return made;
  auto taken = take(size);
  if (!taken) return failure(taken.error());
  made.part_ = {(*taken)->data, size, (*taken)->area, true};
  made.capacity_ = size;
  made.block_ = taken->release();
  return made;
}

result<buffer> buffer_pool::allocate(std::size_t size) {
  if (waiting_.empty()) return make_buffer(size);
  return failure(errc::would_block, "cannot allocate " + format_size(size) +
                                        ": others wait for the loop's buffer_limit of " +
                                        format_size(cap_) + " (raise it, or wait with `acquire`)");
}

bool buffer_pool::submit(allocation_request& added) {
  const bool hopeless = added.size > largest_block || block_size_for(added.size) > cap_;
  if (waiting_.empty() || hopeless) {
    added.outcome = make_buffer(added.size);
    if (added.outcome || added.outcome.error() != errc::would_block) return true;
  }
  announce_returns(&serve_from_afar_);
  return allocation_request::wait_on(waiting_, added);
}

void buffer_pool::withdraw(allocation_request& pending, errc why) noexcept {
  pending.fail(*loop_, why);
  if (!serve_later_.linked()) loop_->make_ready(serve_later_);
}

void buffer_pool::serve_waiters() noexcept {
  while (!waiting_.empty()) {
    allocation_request& first = waiting_.front();
    first.outcome = make_buffer(first.size);
    if (!first.outcome && first.outcome.error() == errc::would_block) return;
    first.complete(*loop_);
  }
  announce_returns(nullptr);
}

}  // namespace rdmio::detail
