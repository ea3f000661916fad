#include "engine/engine_job.hpp"

#include "engine/nonblocking_scope.hpp"

namespace rdmio {
namespace detail {

engine_job::~engine_job() {
  if (made_.inherited()) {
    static_cast<void>(settled_.release());
  } else if (undo_) {
    undo_(std::move(**outcome_));
  }
}

std::shared_ptr<engine_job> engine_job::completed(outcome value) {
  auto job = std::make_shared<engine_job>(kind::wait);
  job->outcome_ = std::move(value);
  return job;
}

bool engine_job::settle(outcome value, give_back undo) noexcept {
  const std::scoped_lock lock(mutex_);
  if (outcome_) return false;
  if (!value && value.error() == errc::cancelled && cancelled_)
    value = std::unexpected(*cancelled_);
  outcome_ = std::move(value);
  undo_ = std::move(undo);
  return true;
}

void engine_job::announce() noexcept {
  const nonblocking_scope marked;
  // With an outcome, nobody else touches these.
  auto callbacks = std::move(callbacks_);
  kept_.reset();
  settled_->notify_all();
  for (auto& callback : callbacks) callback();
}

bool engine_job::done() noexcept {
  if (made_.inherited()) return true;
  const std::scoped_lock lock(mutex_);
  return outcome_.has_value();
}

bool engine_job::owes_callback() noexcept {
  const std::scoped_lock lock(mutex_);
  return !outcome_ && !callbacks_.empty();
}

bool engine_job::done_within(duration limit) {
  if (done()) return true;
  if (limit == duration::zero()) return false;
  nonblocking_scope::forbid();
  std::unique_lock lock(mutex_);
  const auto has_outcome = [this] { return outcome_.has_value(); };
  // Longer ones would overflow the clock.
  if (limit < std::chrono::years(100)) return settled_->wait_for(lock, limit, has_outcome);
  settled_->wait(lock, has_outcome);
  return true;
}

engine_job::outcome engine_job::take(duration timeout) {
  if (made_.inherited()) return std::unexpected(engine_inherited());
  if (!done_within(timeout)) {
    cancel(errc::timed_out);
    done_within(duration::max());
  }
  give_back unneeded;
  const std::scoped_lock lock(mutex_);
  unneeded.swap(undo_);
  return *outcome_;
}

void engine_job::cancel(errc why) noexcept {
  if (made_.inherited() || kind_ == kind::release) return;
  if (kind_ == kind::wait) return complete(std::unexpected(why));
  {
    const std::scoped_lock lock(mutex_);
    if (!cancelled_) cancelled_ = why;
  }
  stop_.request_stop();
}

void engine_job::abandon() noexcept {
  if (made_.inherited()) return;
  cancel(errc::cancelled);
  std::unique_lock lock(mutex_);
  give_back undo = std::exchange(undo_, {});
  if (!undo) return;
  outcome given = std::exchange(*outcome_, std::unexpected(errc::cancelled));
  lock.unlock();
  undo(std::move(*given));
}

void engine_job::then(std::move_only_function<void()> callback) {
  if (!made_.inherited()) {
    const std::scoped_lock lock(mutex_);
    if (!outcome_) return callbacks_.push_back(std::move(callback));
  }
  callback();
}

}  // namespace detail

result<void> engine_operation<>::wait(detail::any_duration timeout) const {
  if (const auto value = take(timeout.value); !value) return std::unexpected(value.error());
  return {};
}

result<std::shared_ptr<void>> engine_operation<>::take(duration timeout) const {
  return job_->take(timeout);
}

bool engine_operation<>::done() const noexcept { return job_->done(); }

bool engine_operation<>::done_within(detail::any_duration limit) const {
  return job_->done_within(std::max(limit.value, duration::zero()));
}

void engine_operation<>::cancel() const noexcept { job_->cancel(errc::cancelled); }
void engine_operation<>::abandon() const noexcept { job_->abandon(); }

void engine_operation<>::then(std::move_only_function<void()> callback) const {
  job_->then(std::move(callback));
}

}  // namespace rdmio
