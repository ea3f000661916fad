#include "loop/workers.hpp"

#include <pthread.h>

#include <csignal>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

namespace rdmio::detail {
namespace {

using job = std::move_only_function<void()>;

struct job_queue {
  /// Null once the queue is empty, and the calling thread no longer counts as a worker.
  job next() {
    const std::scoped_lock lock(mutex);
    if (jobs.empty()) {
      --threads;
      return nullptr;
    }
    job first = std::move(jobs.front());
    jobs.pop_front();
    return first;
  }

  void drain() {
    while (job current = next()) current();
  }

  std::mutex mutex;
  std::deque<job> jobs;
  unsigned threads = 0;
};

/// A new thread inherits the mask, and ours must not take the program's signals.
class signals_blocked {
 public:
  signals_blocked() noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  signals_blocked(const signals_blocked&) = delete;
  ~signals_blocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

class workers final : public service {
 public:
  explicit workers(loop_core& loop) : most_threads_(loop.options().worker_threads) {}

  void run(job added) {
    if (most_threads_ == 0) return added();
    {
      const std::scoped_lock lock(queue_->mutex);
      queue_->jobs.push_back(std::move(added));
      if (queue_->threads == most_threads_) return;
      ++queue_->threads;
    }
    try {
      const signals_blocked inherited;
      std::thread([queue = queue_] { queue->drain(); }).detach();
    } catch (const std::system_error&) {
      // With no thread to be had, blocking the loop is better than never finishing.
      queue_->drain();
    }
  }

 private:
  unsigned most_threads_;
  // Shared with the threads: a call can block for minutes, and the loop's destructor does not wait.
  std::shared_ptr<job_queue> queue_ = std::make_shared<job_queue>();
};

}  // namespace

void run_on_worker(loop_core& loop, std::move_only_function<void()> job) {
  loop.use<workers>().run(std::move(job));
}

}  // namespace rdmio::detail
