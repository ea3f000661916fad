#include "memory/buffer_chunk.hpp"

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "memory/gpu/gpu.hpp"

namespace rdmio::detail {
namespace {

struct locked_pages {
  ~locked_pages() {
    if (by != nullptr && !made.inherited()) by->unlock_pages(own.bytes());
  }

  gpu* by = nullptr;
  pages own;
  fork_mark made;
};

}  // namespace

buffer_chunk::buffer_chunk(pages own, const layout& shape, block_pool& home,
                           list<buffer_chunk>& shelf)
    : memory_(std::move(own)),
      area_(shape.bytes, {.pooled = true, .arena = shape.arena}),
      bytes_(shape.bytes),
      block_size_(shape.block_size),
      blocks_(bytes_.size() / block_size_),
      shelf_(shelf) {
  std::byte* data = bytes_.data() + blocks_.size() * block_size_;
  for (buffer_block& made : std::views::reverse(blocks_)) {
    made.data = data -= block_size_;
    made.home = &home;
    made.area = &area_;
    made.owner = this;
    made.dirty = shape.fresh ? 0 : static_cast<std::uint32_t>(block_size_);
    made.next_free = std::exchange(free_, &made);
  }
  mark_unusable(bytes_.data(), bytes_.size());
  shelf_.push_back(*this);
}

buffer_chunk::~buffer_chunk() { mark_usable(bytes_.data(), bytes_.size()); }

void buffer_chunk::lock_for(gpu& device) noexcept {
  had_memory([&] {
    std::call_once(locking_, [&] {
      auto locked = std::make_shared<locked_pages>();
      if (!device.lock_pages(memory_.bytes())) return;
      locked->by = &device;
      locked->own = std::move(memory_);
      page_lock_ = std::move(locked);
    });
  });
}

buffer_block& buffer_chunk::take() noexcept {
  auto& taken = static_cast<buffer_block&>(*std::exchange(free_, free_->next_free));
  if (free_ == nullptr) unlink();
  ++in_use_;
  used_lately = true;
  taken.is_free = false;
  if (std::exchange(taken.discarded, false)) --discarded_;
  return taken;
}

void buffer_chunk::put(buffer_block& freed) noexcept {
  --in_use_;
  freed.is_free = has_more_to_discard_ = true;
  freed.next_free = std::exchange(free_, &freed);
  if (!linked()) shelf_.push_back(*this);
}

void buffer_chunk::discard_free_pages() noexcept {
  if (!std::exchange(has_more_to_discard_, false) || !memory_.divisible()) return;
  area_.unless_ever_registered([this] {
    avoid_huge_pages(bytes_);
    const auto per_page =
        static_cast<std::ptrdiff_t>(std::max<std::size_t>(page_size() / block_size_, 1));
    auto run = blocks_.begin();
    for (auto page = run; page != blocks_.end(); page += per_page) {
      if (std::all_of(page, page + per_page, std::mem_fn(&buffer_block::is_free))) continue;
      discard({run, page});
      run = page + per_page;
    }
    discard({run, blocks_.end()});
  });
}

void buffer_chunk::discard(std::span<buffer_block> run) noexcept {
  if (std::ranges::all_of(run, &buffer_block::discarded) ||
      !discard_pages({run.front().data, run.size() * block_size_}))
    return;
  for (buffer_block& each : run) {
    each.dirty = 0;
    if (!std::exchange(each.discarded, true)) ++discarded_;
  }
}

}  // namespace rdmio::detail
