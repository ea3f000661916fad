#include "base/fork.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

class fork_state {
 public:
  static fork_state& get() noexcept {
    alignas(fork_state) static std::array<std::byte, sizeof(fork_state)> storage;
    static fork_state& never_destroyed = *new (storage.data()) fork_state;
    return never_destroyed;
  }

  /// Guards take it shared, and `fork` alone.
  pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
  std::mutex mutex;
  /// By descriptor.
  std::vector<bool> listed;
  const child_hook* hooks = nullptr;
  unsigned depth = 0;

 private:
  fork_state() noexcept {
    ::pthread_atfork([] { get().prepare(); }, [] { get().resume_parent(); },
                     [] { get().start_child(); });
  }

  void prepare() noexcept {
    ::pthread_rwlock_wrlock(&gate);
    if (std::ranges::find(listed, true) == listed.end() ||
        ::pipe2(starting_.data(), O_CLOEXEC) != 0)
      starting_ = {-1, -1};
  }

  /// Waits for the child to let go, which on a busy host may be long after the parent has gone on
  /// to close a listener, or to die. A debugger may hold the child, though.
  void resume_parent() noexcept {
    constexpr int most_milliseconds = 2000;
    const int forks_errno = errno;
    if (starting_[0] >= 0) {
      ::close(starting_[1]);
      pollfd hang_up{starting_[0], POLLIN, 0};
      while (::poll(&hang_up, 1, most_milliseconds) < 0 && errno == EINTR) continue;
      ::close(starting_[0]);
    }
    ::pthread_rwlock_unlock(&gate);
    errno = forks_errno;
  }

  void start_child() noexcept {
    // Its owner was a thread of the parent.
    ::pthread_rwlock_init(&gate, nullptr);
    ++depth;
    for (const child_hook* each = hooks; each != nullptr; each = each->next)
      each->run(fork_guard());
    replace_listed();
    listed.clear();
    for (const int end : starting_) {
      if (end >= 0) ::close(end);
    }
  }

  /// With a descriptor on which every call fails. Closing would let the numbers be used again while
  /// the parent's objects still hold them.
  void replace_listed() const noexcept {
    const auto first = std::ranges::find(listed, true);
    if (first == listed.end()) return;
    // So that there is room for one more.
    ::close(static_cast<int>(first - listed.begin()));
    const int inert = ::open("/", O_PATH | O_CLOEXEC);
    for (int fd = 0; fd < std::ssize(listed); ++fd) {
      if (listed[fd] && fd != inert && ::dup3(inert, fd, O_CLOEXEC) < 0) ::close(fd);
    }
    if (inert != first - listed.begin()) ::close(inert);
  }

  /// A pipe that the child closes last.
  std::array<int, 2> starting_{};
};

}  // namespace

fork_guard::fork_guard() noexcept { ::pthread_rwlock_rdlock(&fork_state::get().gate); }
fork_guard::~fork_guard() { ::pthread_rwlock_unlock(&fork_state::get().gate); }

unsigned fork_mark::depth() noexcept { return fork_state::get().depth; }

bool close_on_fork(int fd, const fork_guard& /*since_opening*/) noexcept {
  if (fd < 0) return true;
  fork_state& state = fork_state::get();
  const std::scoped_lock lock(state.mutex);
  return had_memory([&] {
    if (fd >= std::ssize(state.listed)) state.listed.resize(static_cast<std::size_t>(fd) + 1);
    state.listed[fd] = true;
  });
}

void forget_descriptor(int fd, const fork_guard& /*until_closing*/) noexcept {
  fork_state& state = fork_state::get();
  const std::scoped_lock lock(state.mutex);
  if (fd >= 0 && fd < std::ssize(state.listed)) state.listed[fd] = false;
}

child_hook::child_hook(void (*function)(const fork_guard&)) noexcept : run(function) {
  const fork_guard guard;
  const std::scoped_lock lock(fork_state::get().mutex);
  next = std::exchange(fork_state::get().hooks, this);
}

}  // namespace rdmio::detail
