#include "memory/block_pool.hpp"

#include "base/sanitizer.hpp"

namespace rdmio::detail {

namespace {

struct pool_list final : service {
  explicit pool_list(loop_core& /*loop*/) noexcept {}

  list<block_pool> pools;
};

}  // namespace

block_pool::block_pool(loop_core& owner, std::size_t lending_cap)
    : owner_(&owner), lending_cap_(lending_cap) {
  owner.use<pool_list>().pools.push_back(*this);
}

bool block_pool::may_lend(std::size_t size_class) noexcept {
  collect();
  return !under_sanitizer() && lent_bytes_ + capacity_of(size_class) <= lending_cap_;
}

void block_pool::lend(block& borrowed) noexcept {
  if (!std::exchange(borrowed.lent, true)) lent_bytes_ += capacity_of(borrowed);
}

void block_pool::count_all(loop_core& owner, loop_stats& total) {
  const list<block_pool>& pools = owner.use<pool_list>().pools;
  for (block_pool* pool = pools.first(); pool != nullptr; pool = pools.after(*pool)) {
    pool->collect();
    pool->count(total);
  }
}

void block_pool::collect() noexcept {
  if (returned_from_afar_.load(std::memory_order_relaxed) == nullptr) return;
  block* first = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    first = returned_from_afar_.exchange(nullptr, std::memory_order_relaxed);
  }
  take_in_all(first);
}

void block_pool::announce_returns(remote_call* call) noexcept {
  if (made_.inherited()) return;
  const std::scoped_lock lock(mutex_);
  on_return_ = call;
  if (call != nullptr && returned_from_afar_.load(std::memory_order_relaxed) != nullptr)
    call->request();
}

void block_pool::take_in_all(block* first) noexcept {
  while (first != nullptr) take_in(*std::exchange(first, first->next_free));
}

void block_pool::give_back_from_afar(block& returned) noexcept {
  if (made_.inherited()) return;
  // It may be long until the loop takes it in.
  mark_unusable(returned.data, size_of(returned));
  std::unique_lock lock(mutex_);
  if (owner_.load(std::memory_order_relaxed) != nullptr) {
    returned.next_free = returned_from_afar_.exchange(&returned, std::memory_order_relaxed);
    if (on_return_ != nullptr) on_return_->request();
    return;
  }
  take_in(returned);
  end_if_unused(std::move(lock));
}

void block_pool::retire() noexcept {
  unlink();
  if (made_.inherited()) {
    std::construct_at(&mutex_);
    returned_from_afar_ = nullptr;
  }
  std::unique_lock lock(mutex_);
  take_in_all(returned_from_afar_.exchange(nullptr, std::memory_order_relaxed));
  owner_.store(nullptr, std::memory_order_relaxed);
  end_if_unused(std::move(lock));
}

void block_pool::end_if_unused(std::unique_lock<std::mutex> lock) noexcept {
  free_unused();
  if (in_use_ > 0) return;
  lock.unlock();
  delete this;
}

}  // namespace rdmio::detail
