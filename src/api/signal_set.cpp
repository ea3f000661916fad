#include <rdmio/loop.hpp>
#include <rdmio/signal_set.hpp>

#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio {
namespace detail {
namespace {

/// The kernel gives a signal to any thread that has not blocked it, and that ends the process.
void check_other_threads(std::initializer_list<int> numbers) {
  std::error_code without_proc;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", without_proc)) {
    const std::string id = thread.path().filename();
    std::ifstream status(thread.path() / "status");
    std::string word;
    while (status >> word && word != "SigBlk:") continue;
    std::uint64_t blocked = 0;
    if (id == std::to_string(::gettid()) || !(status >> std::hex >> blocked)) continue;
    for (const int number : numbers) {
      if ((blocked >> (number - 1) & 1) != 0) continue;
      throw std::logic_error("rdmio: thread " + id + " would take signal " +
                             std::to_string(number) +
                             " (make the signal_set before you start threads)");
    }
  }
}

sigset_t set_of(std::initializer_list<int> numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : numbers) {
    if (number == SIGKILL || number == SIGSTOP || sigaddset(&set, number) != 0)
      throw std::invalid_argument("rdmio: signal " + std::to_string(number) +
                                  " cannot be waited for");
  }
  return set;
}

}  // namespace

class signal_source {
 public:
  signal_source(loop_core& owner, std::initializer_list<int> numbers)
      : home(owner), wanted_(set_of(numbers)) {
    check_other_threads(numbers);
    fd = descriptor::open([this] { return ::signalfd(-1, &wanted_, SFD_NONBLOCK | SFD_CLOEXEC); });
    if (!fd)
      throw std::system_error(errno, std::generic_category(), "rdmio: cannot wait for signals");
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &wanted_, &before);
    for (int number = 1; number < NSIG; ++number) {
      if (sigismember(&wanted_, number) != 1) continue;
      // One that the program has blocked itself stays so.
      if (sets_with[number] == 0 && sigismember(&before, number) == 1) {
        sigdelset(&wanted_, number);
      } else {
        ++sets_with[number];
      }
    }
  }
  signal_source(const signal_source&) = delete;

  ~signal_source() {
    for (int number = 1; number < NSIG; ++number) {
      if (sigismember(&wanted_, number) == 1 && --sets_with[number] > 0)
        sigdelset(&wanted_, number);
    }
    // A second SIGTERM must not turn an orderly end into a death.
    const timespec no_time{};
    while (sigtimedwait(&wanted_, nullptr, &no_time) > 0) continue;
    pthread_sigmask(SIG_UNBLOCK, &wanted_, nullptr);
  }

  loop_core& home;
  descriptor fd;

 private:
  /// How many of this thread's sets have blocked each signal.
  static inline thread_local std::array<int, NSIG> sets_with{};

  sigset_t wanted_;
};

namespace {

task<result<int>> next_signal(std::shared_ptr<signal_source> source) {
  for (;;) {
    const auto ready = co_await source->home.readable(source->fd.get());
    if (!ready) co_return failure(ready.error());
    signalfd_siginfo taken{};
    if (::read(source->fd.get(), &taken, sizeof taken) > 0)
      co_return static_cast<int>(taken.ssi_signo);
    if (errno != EAGAIN) co_return system_failure("cannot read a signal");
  }
}

}  // namespace
}  // namespace detail

signal_set::signal_set(loop& owner, std::initializer_list<int> numbers)
    : source_(std::make_shared<detail::signal_source>(detail::core_of(owner), numbers)) {}

signal_set::~signal_set() = default;

task<result<int>> signal_set::wait() {
  auto waiting = detail::next_signal(source_);
  waiting.set_home(source_->home);
  return waiting;
}

}  // namespace rdmio
