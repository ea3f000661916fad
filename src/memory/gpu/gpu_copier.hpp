#pragma once

#include <deque>
#include <map>

#include "loop/loop_core.hpp"
#include "memory/buffer_pool.hpp"
#include "memory/gpu/copy_thread.hpp"

namespace rdmio::detail {

class gpu_copier;

/// An order, with what only its loop touches.
struct loop_order : gpu_order {
  std::uint64_t number = 0;
  const void* owner = nullptr;
  /// It may be added to until then.
  bool has_left = false;
  std::optional<continuation> on_done;
  /// What the copies' other ends lie in.
  std::vector<block_share> blocks;
  std::shared_ptr<gpu_pages> kept_pages;
  /// From `make_pages`, once it is done.
  std::unique_ptr<gpu_pages> pages;
};

/// Dropping it recalls the order. One that has begun goes on, and `gpu_copier` can wait for that.
struct order_dropper {
  void operator()(loop_order* dropped) const noexcept;
  gpu_copier* copier;
  std::shared_ptr<loop_order> share;
};
using order_ptr = std::unique_ptr<loop_order, order_dropper>;

/// A loop's way to GPUs. Orders leave at the end of the turn, so that small copies share a batch.
/// A loop without worker threads makes the calls itself, a little later.
class gpu_copier final : public service, private flusher {
 public:
  explicit gpu_copier(loop_core& loop);
  ~gpu_copier() override;

  /// For the caller to fill in at once. `on_done` is called from the loop. It can throw.
  result<order_ptr> add(gpu& device, continuation on_done, const void* owner = nullptr);
  /// Has a worker thread make them, since that may wait for kernels. It can throw.
  result<order_ptr> make_pages(std::function<result<std::unique_ptr<gpu_pages>>()> make,
                               continuation on_done);
  /// Has the orders leave now.
  void flush_turn() noexcept override;
  bool is_open(gpu& device) const noexcept;

  /// Host memory that a GPU copies from and to at full speed.
  result<block_ptr> take_staging(std::size_t size) noexcept { return staging_->take(size); }
  /// Keeps `holder` for as long as `order` runs. It can throw.
  void keep(loop_order& order, shared_block& holder) const;

  /// Takes an operation that has just completed off the ready queue, until the copies that have
  /// been ordered so far have ended. It is `waiting` meanwhile.
  void hold_back(operation_node& completed, bool& waiting, const void* owner) noexcept;
  bool holds(const operation_node& completed) const noexcept;

  // These two block, for callers that cannot wait otherwise.
  /// Afterwards no copy of `owner`, or of anyone, is running.
  void finish_copies(const void* owner = nullptr) noexcept;
  result<void> copy_now(gpu& device, std::byte* to, std::span<const byte_view> from) noexcept;
  /// Once all copies that its operations may wait for have ended.
  void let_go(const void* owner) noexcept;

 private:
  friend order_dropper;

  struct worker {
    worker(gpu& device, remote_call& on_progress, bool has_thread)
        : thread(device, on_progress, has_thread) {}

    order_list fresh;
    copy_thread thread;
  };

  struct held_operation {
    operation_node* node;
    bool* waiting;
    std::uint64_t last_order;
    const void* owner;
  };

  bool has_threads() const noexcept { return loop_.options().worker_threads > 0; }
  void step_all() noexcept;
  void work_on_loop() noexcept;
  void collect() noexcept;
  /// The number of the oldest order whose copies have not ended.
  std::uint64_t oldest_copy() const noexcept;
  void release_held() noexcept;
  void release(const held_operation& held) noexcept;

  loop_core& loop_;
  pool_ptr<buffer_pool> staging_;
  remote_call progress_;
  std::map<gpu*, std::unique_ptr<worker>> workers_;
  /// Oldest first.
  std::list<std::shared_ptr<loop_order>> open_;
  std::uint64_t orders_ = 0;
  std::deque<held_operation> held_;
  timer next_step_;
};

// The same for a loop that may have no copier.
bool is_held_back(const loop_core& loop, const operation_node& completed) noexcept;
void finish_copies(const loop_core& loop) noexcept;

/// Destroys it on a worker thread, since freeing what a GPU knows may wait for all its work.
void free_off_loop(loop_core& loop, std::shared_ptr<void> unneeded) noexcept;

}  // namespace rdmio::detail
