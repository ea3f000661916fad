#pragma once

#include <rdmio/oneshot.hpp>
#include <rdmio/task.hpp>

#include <csignal>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {

/// A new thread inherits the mask, and ours must not take the program's signals.
class signals_blocked {
 public:
  signals_blocked() noexcept {
    sigset_t all;
    sigfillset(&all);
    // These belong to the thread that causes them, for a crash handler or a profiler.
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF})
      sigdelset(&all, own);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  signals_blocked(const signals_blocked&) = delete;
  ~signals_blocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

/// Each has its own threads, so that a program's calls cannot keep a connection from opening.
enum class worker_kind { library, program };

/// A call on a worker thread, for as long as somebody waits for it. Once this is gone, a call that
/// has not started never does, and one that still blocks no longer keeps others from a thread.
class worker_call {
 public:
  /// Fails if no thread can be had.
  static result<worker_call> start(loop_core& loop, std::move_only_function<void()> call,
                                   worker_kind kind = worker_kind::library);

  worker_call(worker_call&&) noexcept = default;
  ~worker_call();

  /// Lets it run though nobody waits.
  void detach() noexcept { job_.reset(); }

 private:
  struct pool;
  struct job;
  class workers;

  worker_call() = default;

  // Both are shared with the threads: a call can block for minutes, and nothing waits for that.
  std::shared_ptr<pool> pool_;
  std::shared_ptr<job> job_;
};

/// Runs `call`, which returns a `result`, off the loop's thread. Cancelling ends only the wait, so
/// `call` must own all that it uses.
template <class Call>
task<std::invoke_result_t<Call&>> run_blocking(loop_core& loop, Call call) {
  oneshot<typename std::invoke_result_t<Call&>::value_type> answer;
  const auto running =
      worker_call::start(loop, [done = answer.sender(), call = std::move(call)]() mutable {
        // What the call owns is released before its waiter runs on.
        auto outcome = or_out_of_memory(std::move(call));
        done.set(std::move(outcome));
      });
  if (!running) co_return failure(running.error());
  co_return co_await answer.wait();
}

}  // namespace rdmio::detail
