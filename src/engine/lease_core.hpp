#pragma once

#include <rdmio/semaphore.hpp>

#include <map>

#include "engine/pool_core.hpp"

namespace rdmio::detail {

/// A lease at its owner. Any thread may use it.
///
/// It ends in two steps. First it admits no more transfers and stops those that it has. Then the
/// last of them lets go of the blocks, and only that is reported.
class lease_core : public std::enable_shared_from_this<lease_core> {
 public:
  static result<std::shared_ptr<lease_core>> grant(const std::shared_ptr<pool_core>& pool,
                                                   block_list blocks, rights allowed, duration ttl,
                                                   gpu_stream after);

  lease_core(std::shared_ptr<engine_core> engine, const lease_token& token, rights allowed)
      : engine_(std::move(engine)), token_(token), allowed_(allowed) {}

  const lease_token& token() const noexcept { return token_; }
  result<void> renew(duration ttl);
  engine_operation<> revoke() noexcept;
  /// With no `transfers`, it waits for the end.
  std::shared_ptr<engine_job> watch(std::optional<std::uint64_t> transfers);

  // For transfers.

  /// Its blocks, if it holds.
  result<std::shared_ptr<const block_set>> blocks();
  /// The same for a transfer that fits it.
  result<std::shared_ptr<const block_set>> admit(rights wanted, const transfer_shape& theirs);
  std::stop_token ending() const noexcept { return ending_.get_token(); }
  /// The caller must still hold the blocks.
  void count_transfer();

  /// Two writes at once would leave a mixture of both.
  const semaphore writer{1};

 private:
  struct watcher {
    std::shared_ptr<engine_job> job;
    bool waits_for_end;
  };
  struct revoker {
    void operator()() const noexcept;
    std::weak_ptr<lease_core> lease;
  };
  struct lent_blocks;

  static task<> expire(std::shared_ptr<lease_core> self, loop& home, time_point due);
  void start_timer(time_point due);
  void end(lease_end why) noexcept;
  error ended_error() const noexcept;
  void on_released() noexcept;
  void serve_watchers(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<engine_core> engine_;
  const lease_token token_;
  const rights allowed_;
  const std::shared_ptr<engine_job> released_ =
      std::make_shared<engine_job>(engine_job::kind::release);
  std::stop_source ending_;

  std::mutex mutex_;
  /// Null once it is ending.
  std::shared_ptr<const block_set> blocks_;
  time_point deadline_;
  /// When the one timer that counts is due.
  time_point timer_due_ = time_point::max();
  lease_end why_ = lease_end::expired;
  bool is_released_ = false;
  std::uint64_t transfers_ = 0;
  /// By the transfers that they wait for. Those that wait for the end come last.
  std::multimap<std::uint64_t, watcher> watchers_;
  std::size_t next_sweep_ = 16;
};

}  // namespace rdmio::detail
