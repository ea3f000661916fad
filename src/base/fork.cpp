#include "base/fork.hpp"

#include <fcntl.h>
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
    ::pthread_atfork([] { ::pthread_rwlock_wrlock(&get().gate); },
                     [] { ::pthread_rwlock_unlock(&get().gate); }, [] { get().start_child(); });
  }

  void start_child() noexcept {
    // Its owner was a thread of the parent.
    ::pthread_rwlock_init(&gate, nullptr);
    ++depth;
    for (const child_hook* each = hooks; each != nullptr; each = each->next)
      each->run(fork_guard());
    replace_listed();
    listed.clear();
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
