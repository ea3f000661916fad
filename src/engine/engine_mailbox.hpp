#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <mutex>

#include "engine/engine_job.hpp"

namespace rdmio::detail {

/// Hands values to operations, first come, first served, and loses none when those are cancelled or
/// dropped. Any thread may use it.
template <class T>
class engine_mailbox : public std::enable_shared_from_this<engine_mailbox<T>> {
 public:
  /// `on_taken` is told the weight of each value that leaves for the first time.
  explicit engine_mailbox(std::function<void(std::size_t)> on_taken = {})
      : on_taken_(std::move(on_taken)) {}

  void put(T value, std::size_t weight = 0) {
    std::unique_lock lock(mutex_);
    if (ended_) return;
    values_.push_back({std::make_shared<T>(std::move(value)), weight, arrivals_++});
    serve(lock);
  }

  /// The operation keeps `needed` while it waits.
  engine_operation<T> take(std::shared_ptr<void> needed = {}) {
    auto job = std::make_shared<engine_job>(engine_job::kind::wait);
    job->keep(std::move(needed));
    std::unique_lock lock(mutex_);
    // Now and then, so that cancelled operations do not pile up while nothing comes.
    if (waiters_.size() >= next_sweep_) {
      std::erase_if(waiters_, [](const auto& each) { return each.expired(); });
      next_sweep_ = 2 * waiters_.size() + 16;
    }
    waiters_.push_back(job);
    serve(lock);
    return engine_operation<T>(std::move(job));
  }

  /// Operations get what is left, and then the first `cause`.
  void end(const error& cause) noexcept {
    std::unique_lock lock(mutex_);
    if (!ended_) ended_ = cause;
    serve(lock);
  }

  /// Asks `unwanted` about each value, the newest first.
  template <class Test>
  void drop_if(Test unwanted) {
    const std::scoped_lock lock(mutex_);
    for (std::size_t i = values_.size(); i-- > 0;) {
      if (unwanted(*values_[i].value)) values_.erase(values_.begin() + std::ptrdiff_t(i));
    }
  }

  /// The weight of what waits here.
  std::size_t weight() {
    const std::scoped_lock lock(mutex_);
    std::size_t sum = 0;
    for (const entry& each : values_) sum += each.weight;
    return sum;
  }

 private:
  struct entry {
    std::shared_ptr<T> value;
    std::size_t weight;
    /// Its place in line, which it keeps when it is given back.
    std::uint64_t number;
  };

  void put_back(const std::shared_ptr<void>& value, std::uint64_t number) {
    std::unique_lock lock(mutex_);
    values_.insert(std::ranges::lower_bound(values_, number, {}, &entry::number),
                   {std::static_pointer_cast<T>(value), 0, number});
    serve(lock);
  }

  void serve(std::unique_lock<std::mutex>& lock) {
    while (!waiters_.empty() && (ended_ || !values_.empty())) {
      std::shared_ptr<engine_job> job = waiters_.front().lock();
      waiters_.pop_front();
      if (!job) continue;
      const bool has_value = !values_.empty();
      const bool settled = has_value ? offer(*job) : job->settle(std::unexpected(*ended_));
      const std::size_t taken = settled && has_value ? values_.front().weight : 0;
      if (settled && has_value) values_.pop_front();
      // Callbacks, and the job's destructor, may come back here.
      lock.unlock();
      if (taken > 0) on_taken_(taken);
      if (settled) job->announce();
      job.reset();
      lock.lock();
    }
  }

  bool offer(engine_job& job) {
    return job.settle(values_.front().value,
                      [self = this->shared_from_this(), number = values_.front().number](
                          const std::shared_ptr<void>& value) { self->put_back(value, number); });
  }

  const std::function<void(std::size_t)> on_taken_;
  std::mutex mutex_;
  std::deque<entry> values_;
  std::uint64_t arrivals_ = 0;
  std::deque<std::weak_ptr<engine_job>> waiters_;
  std::size_t next_sweep_ = 16;
  std::optional<error> ended_;
};

}  // namespace rdmio::detail
