#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <new>

// A child that is forked without `exec` starts with none of the library's descriptors and none of
// its process-wide state. So the parent's peers see its end, and the child can start afresh.

namespace rdmio::detail {

/// Makes `fork` wait on other threads, so that a child finds no descriptor that is open but not
/// listed, and none of rdma-core's locks taken. It may be nested.
class fork_guard {
 public:
  fork_guard() noexcept;
  fork_guard(const fork_guard&) = delete;
  ~fork_guard();
};

/// Tells whether the object that has it was made by an ancestor of this process. What such an
/// object refers to is still the ancestor's, so it must not be used or released.
class fork_mark {
 public:
  bool inherited() const noexcept { return depth_ != depth(); }

 private:
  static unsigned depth() noexcept;

  unsigned depth_ = depth();
};

/// Lists a descriptor as one that children do not get. False if there is no memory.
bool close_on_fork(int fd, const fork_guard& since_opening) noexcept;
void forget_descriptor(int fd, const fork_guard& until_closing) noexcept;

/// A static object that has a function called in each child, before the listed descriptors go.
struct child_hook {
  explicit child_hook(void (*function)(const fork_guard&)) noexcept;

  void (*run)(const fork_guard&);
  const child_hook* next = nullptr;
};

/// The one `T` of this process. A child gets a new one. None is ever destroyed, since static
/// destructors may need it.
template <class T>
T& process_wide() noexcept {
  alignas(T) static std::array<std::byte, sizeof(T)> storage;
  static constinit std::atomic<T*> instance = nullptr;
  if (instance.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    // A child would wait for ever for a static that was being initialised.
    const fork_guard guard;
    static T* const made = new (storage.data()) T();
    static const child_hook renewal([](const fork_guard& /*held*/) { new (storage.data()) T(); });
    instance.store(made, std::memory_order_release);
  }
  return *std::launder(instance.load(std::memory_order_relaxed));
}

}  // namespace rdmio::detail
