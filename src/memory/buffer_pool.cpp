#include "memory/buffer_pool.hpp"

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "base/text.hpp"
#include "memory/gpu/gpu_copier.hpp"
#include "memory/locked_budget.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t smallest_block = 256;
constexpr auto chunk_trim_interval = std::chrono::seconds(1);
constexpr std::size_t most_quarantined = std::size_t{64} << 20;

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

result<buffer> buffer_pool::allocate(loop_core& loop, std::size_t size, contents initial) noexcept {
  return or_out_of_memory([&] { return for_users(loop).allocate(size, initial); });
}

pool_ptr<buffer_pool> buffer_pool::for_staging(loop_core& loop) {
  pool_ptr<buffer_pool> made(std::make_unique<buffer_pool>(loop, SIZE_MAX / 2).release());
  made->holds_messages_ = true;
  return made;
}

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

buffer_pool::buffer_pool(loop_core& loop, std::size_t cap)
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

result<block_ptr> buffer_pool::take(std::size_t size, contents initial) noexcept {
  if (size > largest_block || block_size_for(size) > cap_) {
    return failure(worded(errc::too_large, [&] {
      return "cannot allocate " + format_size(size) + ": " +
             (size > largest_block
                  ? "the largest buffer is " + format_size(largest_block)
                  : "the loop's buffer_limit is " + format_size(cap_) + " (raise it)");
    }));
  }
  const std::size_t block_size = block_size_for(size);
  collect();
  if (bytes_in_use_ + block_size > cap_) return failure(over_the_limit(size));
  const auto source = or_out_of_memory([&] { return find_chunk(block_size); });
  if (!source) return failure(source.error());
  const std::size_t discarded = (*source)->discarded_bytes();
  buffer_block& taken = (*source)->take();
  if ((*source)->discarded_bytes() != discarded) {
    make_way_for(block_size);
    bytes_ += block_size;
  }
  bytes_in_use_ += block_size;
  mark_usable(taken.data, size);
  if (initial == contents::zeros)
    std::memset(taken.data, 0, std::min<std::size_t>(size, taken.dirty));
  taken.dirty = std::max(taken.dirty, static_cast<std::uint32_t>(size));
  return hand_out(taken);
}

error buffer_pool::over_the_limit(std::size_t size) const noexcept {
  return worded(errc::would_block, [&] {
    return "cannot allocate " + format_size(size) + " more: the loop's buffer_limit of " +
           format_size(cap_) + " is taken, with " + format_size(bytes_in_use_) + " in buffers" +
           (waiting_.empty() ? "" : ", and others wait") + " (raise it, or wait with `acquire`)";
  });
}

result<buffer_chunk*> buffer_pool::find_chunk(std::size_t block_size) {
  list<buffer_chunk>& shelf = shelves_[block_size];
  if (shelf.empty() && bytes_ + block_size > cap_) end_quarantine(0);
  if (shelf.empty()) {
    if (const auto grown = grow(block_size, shelf); !grown) return failure(grown.error());
  }
  return &shelf.front();
}

result<void> buffer_pool::grow(std::size_t block_size, list<buffer_chunk>& shelf) {
  // A chunk is registered whole, so it stays small beside a tight limit.
  const std::size_t usual = std::bit_floor(std::min(cap_, locked_share::budget()) / 16);
  const std::size_t least = round_up(block_size, page_size());
  std::size_t size = std::max(least, std::min(usual, huge_page_size));
  // The seal that keeps a peer from writing to an arena also forbids freeing its pages, so those
  // are used again before new ones.
  if (arena_) free_empty_chunks(true);
  make_way_for(size);
  if (bytes_ + size > cap_) size = least;

  auto own = arena_ ? pages() : pages::allocate(size, node_);
  if (!own) return failure(own.error());
  buffer_chunk::layout shape{own->bytes(), block_size, 0, true};
  if (arena_) {
    const std::span gap = gap_in_arena(size);
    if (gap.empty()) return failure(errc::would_block);
    const auto offset = static_cast<std::size_t>(gap.data() - arena_->memory.bytes().data());
    shape = {gap, block_size, arena_->serial, offset >= arena_used_};
    arena_used_ = std::max(arena_used_, offset + size);
  }
  chunks_.emplace_back(std::move(*own), shape, *this, shelf);
  bytes_ += size;
  if (!arena_ && !trim_timer_.running())
    trim_timer_.start(*loop_, chunk_trim_interval, continuation::to<&buffer_pool::trim>(this));
  return {};
}

/// Gives memory back, as far as it can, until `size` more would keep within the cap.
void buffer_pool::make_way_for(std::size_t size) noexcept {
  if (bytes_ + size > cap_) free_empty_chunks(true);
  for (auto each = chunks_.begin(); each != chunks_.end() && bytes_ + size > cap_; ++each) {
    bytes_ += each->discarded_bytes();
    each->discard_free_pages();
    bytes_ -= each->discarded_bytes();
  }
}

/// The first that is long enough, or none.
std::span<std::byte> buffer_pool::gap_in_arena(std::size_t size) {
  std::byte* start = arena_->memory.bytes().data();
  std::vector<std::span<std::byte>> taken{{start + cap_, std::size_t{0}}};
  for (const buffer_chunk& each : chunks_) taken.push_back(each.bytes());
  std::ranges::sort(taken, {}, &std::span<std::byte>::data);
  for (const std::span<std::byte> next : taken) {
    if (static_cast<std::size_t>(next.data() - start) >= size) return {start, size};
    start = next.data() + next.size();
  }
  return {};
}

void buffer_pool::recycle(block& returned) noexcept {
  auto& freed = static_cast<buffer_block&>(returned);
  const std::size_t size = freed.owner->block_size();
  bytes_in_use_ -= size;
  mark_unusable(freed.data, size);
  if (under_sanitizer()) [[unlikely]] {
    // A stale pointer is reported only until the block has a new owner.
    end_quarantine(most_quarantined);
    freed.next_free = nullptr;
    (quarantine_ != nullptr ? quarantine_last_->next_free : quarantine_) = &freed;
    quarantine_last_ = &freed;
    quarantined_bytes_ += size;
  } else {
    freed.owner->put(freed);
  }
  if (!waiting_.empty() && !serve_later_.linked()) loop_->make_ready(serve_later_);
}

void buffer_pool::end_quarantine(std::size_t bytes_to_keep) noexcept {
  while (quarantined_bytes_ > bytes_to_keep) {
    auto& oldest = static_cast<buffer_block&>(*std::exchange(quarantine_, quarantine_->next_free));
    quarantined_bytes_ -= oldest.owner->block_size();
    oldest.owner->put(oldest);
  }
}

void buffer_pool::free_empty_chunks(bool even_if_used_lately) noexcept {
  for (auto next = chunks_.begin(); next != chunks_.end();) {
    const auto candidate = next++;
    const bool spared = std::exchange(candidate->used_lately, false) && !even_if_used_lately;
    if (!candidate->unused() || spared) continue;
    bytes_ -= candidate->bytes().size() - candidate->discarded_bytes();
    std::shared_ptr<void> locked = candidate->page_lock();
    chunks_.erase(candidate);
    if (loop_ != nullptr) free_off_loop(*loop_, std::move(locked));
  }
}

void buffer_pool::free_unused() noexcept {
  if (loop_core* const loop = std::exchange(loop_, nullptr)) {
    trim_timer_.stop();
    serve_later_.unlink();
    serve_from_afar_.revoke();
    while (!waiting_.empty()) waiting_.front().fail(*loop, errc::closed);
  }
  end_quarantine(0);
  free_empty_chunks(true);
}

void buffer_pool::trim() noexcept {
  collect();
  end_quarantine(0);
  free_empty_chunks(false);
  if (!chunks_.empty())
    trim_timer_.start(*loop_, chunk_trim_interval, continuation::to<&buffer_pool::trim>(this));
}

result<buffer> buffer_pool::make_buffer(std::size_t size, contents initial) noexcept {
  buffer made;
  if (size == 0) return made;
  auto taken = take(size, initial);
  if (!taken) return failure(taken.error());
  made.part_ = {(*taken)->data, size, (*taken)->area, true, false, taken->get()};
  made.capacity_ = size;
  made.share_ = block_share::adopt(taken->release());
  return made;
}

result<buffer> buffer_pool::allocate(std::size_t size, contents initial) noexcept {
  return waiting_.empty() ? make_buffer(size, initial) : failure(over_the_limit(size));
}

bool buffer_pool::submit(allocation_request& added) noexcept {
  const bool hopeless = added.size > largest_block || block_size_for(added.size) > cap_;
  if (waiting_.empty() || hopeless) {
    added.outcome = make_buffer(added.size, added.initial);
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
    first.outcome = make_buffer(first.size, first.initial);
    if (!first.outcome && first.outcome.error() == errc::would_block) return;
    first.complete(*loop_);
  }
  announce_returns(nullptr);
}

}  // namespace rdmio::detail
