#include "campaign/locked_limit.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <system_error>

namespace rdmio::campaign {
namespace {

bool drop_ipc_lock_capability() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (::syscall(SYS_capget, &header, sets.data()) != 0) return false;
  sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  return ::syscall(SYS_capset, &header, sets.data()) == 0;
}

}  // namespace

void set_locked_limit(std::size_t bytes) {
  static const bool dropped = drop_ipc_lock_capability();
  rlimit limit{};
  ::prlimit(0, RLIMIT_MEMLOCK, nullptr, &limit);
  limit.rlim_cur = bytes;
  if (!dropped || ::setrlimit(RLIMIT_MEMLOCK, &limit) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot set the locked-memory limit (`ulimit -H -l` must be 8192)");
  }
}

}  // namespace rdmio::campaign
