#pragma once

#include "engine/block_cursor.hpp"
#include "engine/engine_core.hpp"
#include "engine/engine_job.hpp"

namespace rdmio::detail {

/// A pool as its leases and transfers know it. Any thread may use it.
class pool_core : public std::enable_shared_from_this<pool_core> {
 public:
  static engine_operation<engine_pool> open(const std::shared_ptr<engine_core>& engine,
                                            const std::vector<pool_region>& regions,
                                            std::size_t block_bytes, pool_options options);

  pool_core(std::shared_ptr<engine_core> owner, pool_memory memory, bool writable);

  /// Checks the blocks, and keeps the pool open for them. Call it on the program's thread, whose
  /// stream `after` may be.
  result<std::shared_ptr<const block_set>> select(block_list blocks, bool is_destination,
                                                  gpu_stream after);
  /// Requested when the pool begins to close.
  std::stop_token closing() const noexcept { return closing_.get_token(); }
  engine_operation<> close() noexcept;

  const std::shared_ptr<engine_core> engine;
  /// Of all its blocks.
  const transfer_shape shape;
  const std::optional<int> gpu;

 private:
  struct closer {
    void operator()() const noexcept;
    std::weak_ptr<pool_core> pool;
  };

  const bool writable_;
  const std::shared_ptr<engine_job> released_;
  std::stop_source closing_;
  std::mutex mutex_;
  /// Null once it is closing.
  std::shared_ptr<const pool_memory> memory_;
  std::optional<std::stop_callback<closer>> with_engine_;
};

/// What the copies of an `engine_pool` share.
class pool_handle {
 public:
  pool_handle(std::shared_ptr<pool_core> opened, bool borrows) noexcept
      : core(std::move(opened)), borrows_(borrows) {}
  pool_handle(const pool_handle&) = delete;
  ~pool_handle();

  const std::shared_ptr<pool_core> core;

 private:
  bool borrows_;
};

}  // namespace rdmio::detail
