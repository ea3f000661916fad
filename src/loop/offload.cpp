#include <rdmio/detail/offload_operation.hpp>

#include <condition_variable>
#include <mutex>

#include "loop/workers.hpp"

namespace rdmio::detail {

/// A function that borrows from its caller, so that it cannot be left behind once it runs.
class offloaded_call {
 public:
  explicit offloaded_call(continuation work) noexcept : work_(work) {}

  /// On the worker's thread.
  void run() noexcept {
    std::unique_lock lock(mutex_);
    if (stage_ != stage::queued) return;
    stage_ = stage::running;
    lock.unlock();
    work_();
    lock.lock();
    stage_ = stage::over;
    wake.request();
    returned_.notify_one();
  }

  /// False if it has started, or has been withdrawn already.
  bool withdraw() noexcept {
    const std::scoped_lock lock(mutex_);
    if (stage_ != stage::queued) return false;
    stage_ = stage::over;
    return true;
  }

  void wait_until_over() noexcept {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return stage_ == stage::over; });
  }

  // For the loop's thread.
  fork_mark made;
  remote_call wake;
  std::optional<worker_call> job;

 private:
  enum class stage { queued, running, over };

  continuation work_;
  std::mutex mutex_;
  std::condition_variable returned_;
  stage stage_ = stage::queued;
};

bool offload_request::submit(errc stop, continuation work) noexcept {
  const auto queued = or_out_of_memory([&]() -> result<void> {
    if (stop != errc{}) return failure(stop);
    auto made = std::make_shared<offloaded_call>(work);
    made->wake.bind(*loop_, continuation::to<&offload_request::make_ready>(this));
    auto job = worker_call::start(core_of(*loop_), [made] { made->run(); }, worker_kind::program);
    if (!job) return failure(job.error());
    made->job.emplace(std::move(*job));
    call_ = std::move(made);
    return {};
  });
  if (!queued) refusal_ = queued.error();
  return !queued;
}

void offload_request::cancel(errc why) noexcept {
  if (!call_ || !call_->withdraw()) return;
  refusal_ = why;
  make_ready();
}

void offload_request::abandon() noexcept {
  // A forked child has no such thread.
  if (!call_ || call_->made.inherited()) return;
  if (!call_->withdraw()) call_->wait_until_over();
  call_->wake.revoke();
  call_->job.reset();
}

}  // namespace rdmio::detail
