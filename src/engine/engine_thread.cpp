#include "engine/engine_thread.hpp"

#include <pthread.h>

#include <csignal>

namespace rdmio::detail {
namespace {

/// For peers to take their last messages.
constexpr std::chrono::seconds closing_time(2);

/// Threads that start meanwhile leave the program's signals to the program.
class signals_withheld {
 public:
  signals_withheld() noexcept {
    sigset_t all;
    sigfillset(&all);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF})
      sigdelset(&all, own);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  signals_withheld(const signals_withheld&) = delete;
  ~signals_withheld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

engine_thread::engine_thread(const loop_options& options, bool has_thread)
    : log_(options.log),
      has_thread_(has_thread),
      loop_(std::in_place, options),
      tasks_(std::in_place, *loop_),
      handle_(loop_->handle()) {
  if (!has_thread) return;
  const signals_withheld inherited;
  thread_ = std::thread(&engine_thread::run, this);
  ::pthread_setname_np(thread_.native_handle(), "rdmio-engine");
}

void engine_thread::warn(std::string_view text) const {
  if (log_) log_({log_level::warning, printable(text)});
}

task<> engine_thread::guarded(task<> work) const {
  try {
    co_await work;
  } catch (const std::exception& thrown) {
    warn(thrown.what());
  }
}

task<> engine_thread::wait_for_closing() {
  const event never;
  static_cast<void>(co_await never.wait().stop_on(closing()));
  // Cancelling a join would wait for the tasks all the same.
  const time_point deadline = loop_->now() + closing_time;
  while (tasks_->size() > 0 && loop_->now() < deadline)
    static_cast<void>(co_await loop_->sleep(std::chrono::microseconds(200)));
}

void engine_thread::run() noexcept {
  const nonblocking_scope marked;
  for (bool ended = false; !ended;) {
    try {
      loop_->run(wait_for_closing());
      ended = true;
    } catch (...) {
      // The log has thrown, or posted work has found no memory and failed its own operation.
      continue;
    }
  }
  tasks_.reset();
  loop_.reset();
}

void engine_thread::join() noexcept {
  begin_closing();
  if (thread_.joinable()) return thread_.join();
  if (!loop_) return;
  // No peer on this thread could answer meanwhile.
  const nonblocking_scope marked;
  tasks_.reset();
  loop_.reset();
}

bool engine_thread::poll() {
  if (has_thread_ || !loop_) return false;
  const nonblocking_scope marked;
  return loop_->poll();
}

}  // namespace rdmio::detail
