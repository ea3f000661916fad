#pragma once

#include <rdmio/stats.hpp>

#include <atomic>
#include <memory>
#include <mutex>

#include "loop/loop_core.hpp"
#include "memory/block.hpp"

namespace rdmio::detail {

/// What all pools share: blocks are taken on one loop's thread and may come back on any thread,
/// even after the loop. A pool deletes itself once it has been retired and its last block is back.
class block_pool : public list_hook<block_pool> {
 public:
  struct retirer {
    void operator()(block_pool* pool) const noexcept { pool->retire(); }
  };

  block_pool(const block_pool&) = delete;
  virtual ~block_pool() = default;

  void give_back(block& returned) noexcept {
    if (!belongs_to(running_loop)) [[unlikely]]
      return give_back_from_afar(returned);
    take_in(returned);
  }

  /// Whether messages may borrow a receive buffer of this class, rather than be copied out of it.
  /// Never under AddressSanitizer, which must see each message freed.
  bool may_lend(std::size_t size_class) noexcept;
  /// Counts a block against the cap until its last holder lets go.
  void lend(block& borrowed) noexcept;

  /// Adds what each of the loop's pools holds.
  static void count_all(loop_core& owner, loop_stats& total);

 protected:
  block_pool(loop_core& owner, std::size_t lending_cap);

  std::size_t in_use() const noexcept { return in_use_; }
  virtual void count(loop_stats& total) const noexcept = 0;

  bool belongs_to(const loop_core* running) const noexcept {
    return running != nullptr && running == owner_.load(std::memory_order_relaxed);
  }
  /// For a block that is not lent, and that the caller has recycled.
  void count_return() noexcept { --in_use_; }

  block_ptr hand_out(block& taken) noexcept {
    ++in_use_;
    taken.holders.store(1, std::memory_order_relaxed);
    return block_ptr(&taken);
  }

  /// Takes in what other threads have given back.
  void collect() noexcept;
  /// Has them request `call` when they do, or nothing if it is null.
  void announce_returns(remote_call* call) noexcept;

  virtual std::size_t size_of(const block& own) const noexcept { return capacity_of(own); }
  virtual void recycle(block& returned) noexcept = 0;
  /// Frees all that is not in use. It is called on retiring, and after each later `recycle`.
  virtual void free_unused() noexcept = 0;

 private:
  void take_in(block& returned) noexcept {
    --in_use_;
    if (returned.lent) {
      returned.lent = false;
      lent_bytes_ -= capacity_of(returned);
    }
    recycle(returned);
  }

  void give_back_from_afar(block& returned) noexcept;
  void take_in_all(block* first) noexcept;
  void retire() noexcept;
  void end_if_unused(std::unique_lock<std::mutex> lock) noexcept;

  /// Null once retired. From then on the mutex guards everything.
  std::atomic<loop_core*> owner_;
  std::size_t in_use_ = 0;
  std::size_t lent_bytes_ = 0;
  std::size_t lending_cap_;

  /// In a child, a thread of the parent may hold the mutex for good.
  fork_mark made_;
  std::mutex mutex_;
  std::atomic<block*> returned_from_afar_ = nullptr;
  remote_call* on_return_ = nullptr;
};

template <class Pool>
using pool_ptr = std::unique_ptr<Pool, block_pool::retirer>;

}  // namespace rdmio::detail
