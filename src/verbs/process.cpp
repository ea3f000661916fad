#include <rdmio/verbs/process.hpp>

#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/fork.hpp"

namespace rdmio::verbs {
namespace {

bool has_ipc_lock_capability() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

// The root of a rootless container holds every capability, but none counts for locked memory.
bool in_nested_user_namespace() {
  constexpr ino_t initial_namespace = 0xEFFFFFFD;
  struct stat status{};
  return stat("/proc/self/ns/user", &status) == 0 && status.st_ino != initial_namespace;
}

}  // namespace

std::optional<std::uint64_t> locked_memory_limit() noexcept {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  if (has_ipc_lock_capability() && !in_nested_user_namespace()) return {};
  return limit.rlim_cur;
}

bool prepare_for_fork() noexcept {
  const detail::fork_guard guard;
  static const bool safe = ibv_is_fork_initialized() != IBV_FORK_DISABLED || ibv_fork_init() == 0;
  return safe;
}

}  // namespace rdmio::verbs
