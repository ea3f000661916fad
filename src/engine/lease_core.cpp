#include "engine/lease_core.hpp"

#include "engine/lease_token.hpp"

namespace rdmio {
namespace detail {
namespace {

result<void> check_ttl(duration ttl) {
  if (ttl > duration::zero() && ttl <= max_lease_time) return {};
  return bad_argument("ttl must be more than 0 and at most 365 days");
}

}  // namespace

/// Its last share is the last that can touch the blocks.
struct lease_core::lent_blocks {
  ~lent_blocks() {
    blocks.reset();
    if (lease) lease->on_released();
  }

  std::shared_ptr<const block_set> blocks;
  /// So that the pool still closes with its engine when the program has dropped it.
  std::shared_ptr<pool_core> pool;
  std::optional<std::stop_callback<revoker>> with_pool;
  std::shared_ptr<lease_core> lease;
};

result<std::shared_ptr<lease_core>> lease_core::grant(const std::shared_ptr<pool_core>& pool,
                                                      block_list blocks, rights allowed,
                                                      duration ttl, gpu_stream after) {
  if (allowed != rights::read && allowed != rights::write)
    return bad_argument("a lease is either to read or to write");
  if (const auto sound = check_ttl(ttl); !sound) return std::unexpected(sound.error());
  auto selected = pool->select(std::move(blocks), allowed == rights::write, after);
  if (!selected) return std::unexpected(selected.error());
  engine_core& engine = *pool->engine;
  const auto token = make_token(engine.new_lease_number());
  if (!token) return std::unexpected(token.error());

  auto made = std::make_shared<lease_core>(pool->engine, *token, allowed);
  const auto lent = std::make_shared<lent_blocks>();
  const time_point deadline = engine.now() + ttl;
  made->deadline_ = made->timer_due_ = deadline;
  engine.add_lease(number_of(*token), made);
  lent->blocks = std::move(*selected);
  lent->pool = pool;
  lent->lease = made;
  {
    const std::scoped_lock lock(made->mutex_);
    made->blocks_ = {lent, lent->blocks.get()};
  }
  lent->with_pool.emplace(pool->closing(), revoker{made});
  made->start_timer(deadline);
  return made;
}

void lease_core::revoker::operator()() const noexcept {
  if (const auto held = lease.lock()) held->end(lease_end::revoked);
}

void lease_core::start_timer(time_point due) {
  engine_thread& thread = engine_->next_thread();
  thread.post([&thread, self = shared_from_this(), due] {
    thread.spawn(expire(self, thread.owner(), due));
  });
}

task<> lease_core::expire(std::shared_ptr<lease_core> self, loop& home, time_point due) {
  for (bool expired = false; !expired;) {
    const auto slept = co_await home.sleep(due - home.now()).stop_on(self->ending());
    const std::scoped_lock lock(self->mutex_);
    // A renewal that shortened the lease has started another timer.
    if (!slept || self->timer_due_ != due) co_return;
    due = self->timer_due_ = self->deadline_;
    expired = home.now() >= due;
  }
  self->end(lease_end::expired);
}

result<void> lease_core::renew(duration ttl) {
  if (engine_->inherited()) return std::unexpected(engine_inherited());
  if (auto sound = check_ttl(ttl); !sound) return sound;
  const std::scoped_lock lock(mutex_);
  const time_point now = engine_->now();
  if (!blocks_ || now >= deadline_) return std::unexpected(ended_error());
  deadline_ = now + ttl;
  if (deadline_ < timer_due_) start_timer(timer_due_ = deadline_);
  return {};
}

engine_operation<> lease_core::revoke() noexcept {
  // In a forked child, the job fails by itself.
  if (!engine_->inherited()) end(lease_end::revoked);
  return engine_operation<>(released_);
}

void lease_core::end(lease_end why) noexcept {
  std::unique_lock lock(mutex_);
  const auto own_share = std::move(blocks_);
  if (!own_share) return;
  why_ = why;
  lock.unlock();
  ++(why == lease_end::revoked ? engine_->counters.leases_revoked
                               : engine_->counters.leases_expired);
  engine_->remove_lease(number_of(token_));
  ending_.request_stop();
}

/// Under the lock.
error lease_core::ended_error() const noexcept {
  return {errc::access_denied,
          why_ == lease_end::revoked ? "the lease has been revoked" : "the lease has expired"};
}

result<std::shared_ptr<const block_set>> lease_core::blocks() {
  const std::scoped_lock lock(mutex_);
  // The timer may be late, as after this process was stopped.
  if (!blocks_ || engine_->now() >= deadline_) return std::unexpected(ended_error());
  return blocks_;
}

result<std::shared_ptr<const block_set>> lease_core::admit(rights wanted,
                                                           const transfer_shape& theirs) {
  auto held = blocks();
  if (!held) return held;
  if (wanted != allowed_) {
    return std::unexpected(error(errc::access_denied, allowed_ == rights::read
                                                          ? "the lease is only to read"
                                                          : "the lease is only to write"));
  }
  const transfer_shape ours = (*held)->shape();
  if (theirs.block_bytes != ours.block_bytes) {
    return bad_argument("the block sizes differ: the lease's have " +
                        counted(ours.block_bytes, "byte") + ", and this pool's have " +
                        std::to_string(theirs.block_bytes));
  }
  if (theirs.regions != ours.regions) {
    return bad_argument("the lease's pool has " + counted(ours.regions, "region") +
                        ", and this pool has " + std::to_string(theirs.regions));
  }
  if (theirs.blocks != ours.blocks) {
    return bad_argument("the lists differ in length: the lease has " +
                        counted(ours.blocks, "block") + ", and this list has " +
                        std::to_string(theirs.blocks));
  }
  return held;
}

std::shared_ptr<engine_job> lease_core::watch(std::optional<std::uint64_t> transfers) {
  if (engine_->inherited()) return engine_job::completed(std::unexpected(engine_inherited()));
  auto job = std::make_shared<engine_job>(engine_job::kind::wait);
  std::unique_lock lock(mutex_);
  // Now and then, so that a program that polls does not pile them up.
  if (watchers_.size() >= next_sweep_) {
    std::erase_if(watchers_, [](const auto& each) {
      const std::shared_ptr<engine_job>& kept = each.second.job;
      return kept.use_count() == 1 ? !kept->owes_callback() : kept->done();
    });
    next_sweep_ = 2 * watchers_.size() + 16;
  }
  watchers_.emplace(transfers.value_or(UINT64_MAX), watcher{job, !transfers});
  serve_watchers(lock);
  return job;
}

void lease_core::count_transfer() {
  std::unique_lock lock(mutex_);
  ++transfers_;
  serve_watchers(lock);
}

void lease_core::on_released() noexcept {
  std::unique_lock lock(mutex_);
  is_released_ = true;
  serve_watchers(lock);
  lock.unlock();
  released_->complete({});
}

void lease_core::serve_watchers(std::unique_lock<std::mutex>& lock) {
  // So that ending a lease needs no memory.
  static constinit std::array reasons{lease_end::revoked, lease_end::expired};
  while (!watchers_.empty()) {
    const auto due = watchers_.begin();
    const bool is_met = due->first <= transfers_;
    if (!is_met && !is_released_) return;
    engine_job::outcome outcome;
    if (due->second.waits_for_end) {
      outcome = std::shared_ptr<void>(std::shared_ptr<void>(), std::ranges::find(reasons, why_));
    } else if (!is_met) {
      outcome = std::unexpected(ended_error());
    }
    std::shared_ptr<engine_job> job = std::move(due->second.job);
    watchers_.erase(due);
    lock.unlock();
    std::exchange(job, {})->complete(std::move(outcome));
    lock.lock();
  }
}

}  // namespace detail

const lease_token& engine_lease::token() const noexcept { return core_->token(); }
engine_operation<> engine_lease::revoke() const { return core_->revoke(); }

result<void> engine_lease::renew(detail::any_duration ttl) const {
  const auto renewed = core_->renew(ttl.value);
  return renewed ? renewed : std::unexpected(renewed.error().with_context("cannot renew"));
}

engine_operation<lease_end> engine_lease::ended() const {
  return engine_operation<lease_end>(core_->watch(std::nullopt));
}

engine_operation<> engine_lease::finished(std::uint64_t transfers) const {
  return engine_operation<>(core_->watch(transfers));
}

}  // namespace rdmio
