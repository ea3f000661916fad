#include "loop/workers.hpp"

#include <array>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

namespace rdmio::detail {
namespace {

/// Threads in calls that nobody waits for. Past this many they count as busy again.
constexpr unsigned most_abandoned = 1024;

}  // namespace

struct worker_call::job {
  enum class stage { queued, running, abandoned, done };

  std::move_only_function<void()> call;
  stage reached = stage::queued;
  /// Only while it is queued.
  std::list<std::shared_ptr<job>>::iterator place;
};

struct worker_call::pool : std::enable_shared_from_this<pool> {
  unsigned busy_threads() const noexcept { return threads - std::min(abandoned, most_abandoned); }

  /// Starts a thread if a job waits and one is allowed. Call it with the lock.
  result<void> add_thread() noexcept {
    if (queue.empty() || busy_threads() >= most_threads) return {};
    try {
      const signals_blocked inherited;
      std::thread([self = shared_from_this()] { self->work(); }).detach();
    } catch (const std::bad_alloc&) {
      return failure(out_of_memory());
    } catch (const std::system_error& thrown) {
      return failure({errc::no_resources,
                      "cannot start a thread (raise `ulimit -u`, or the cgroup's pids.max)",
                      thrown.code().value()});
    }
    ++threads;
    return {};
  }

  void work() noexcept {
    std::unique_lock lock(mutex);
    while (!queue.empty() && busy_threads() <= most_threads) {
      const std::shared_ptr<job> current = std::move(queue.front());
      queue.pop_front();
      current->reached = job::stage::running;
      lock.unlock();
      std::exchange(current->call, nullptr)();
      lock.lock();
      if (std::exchange(current->reached, job::stage::done) == job::stage::abandoned) --abandoned;
    }
    --threads;
  }

  std::mutex mutex;
  std::list<std::shared_ptr<job>> queue;
  unsigned most_threads = 0;
  unsigned threads = 0;
  unsigned abandoned = 0;
};

class worker_call::workers final : public service {
 public:
  explicit workers(loop_core& loop) {
    for (const auto& each : pools) each->most_threads = loop.options().worker_threads;
  }

  std::array<std::shared_ptr<pool>, 2> pools{std::make_shared<pool>(), std::make_shared<pool>()};
};

result<worker_call> worker_call::start(loop_core& loop, std::move_only_function<void()> call,
                                       worker_kind kind) {
  worker_call started;
  if (loop.options().worker_threads == 0) {
    call();
    return started;
  }
  const std::shared_ptr<pool> threads = loop.use<workers>().pools[std::to_underlying(kind)];
  const auto added = std::make_shared<job>();
  added->call = std::move(call);
  const std::scoped_lock lock(threads->mutex);
  added->place = threads->queue.insert(threads->queue.end(), added);
  // Without a new thread, one that is not stuck will get to it.
  if (const auto begun = threads->add_thread(); !begun && threads->threads == threads->abandoned) {
    threads->queue.erase(added->place);
    return failure(begun.error());
  }
  started.pool_ = threads;
  started.job_ = added;
  return started;
}

worker_call::~worker_call() {
  if (!job_) return;
  const std::scoped_lock lock(pool_->mutex);
  if (job_->reached == job::stage::queued) pool_->queue.erase(job_->place);
  if (job_->reached != job::stage::running) return;
  job_->reached = job::stage::abandoned;
  ++pool_->abandoned;
  static_cast<void>(pool_->add_thread());
}

}  // namespace rdmio::detail
