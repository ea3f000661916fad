#include "transport/shm/shm_users.hpp"

#include <sys/syscall.h>

#include "base/proc_file.hpp"

namespace rdmio::detail {
namespace {

constexpr long usual_overflow_id = 65'534;
/// SO_PEERPIDFD, from Linux 6.5.
constexpr int peer_process_option = 77;

bool namespace_maps_every_user() noexcept {
  bool whole = false;
  read_proc_file("/proc/self/uid_map",
                 [&](std::string_view map) { whole |= map.contains(" 4294967295\n"); });
  return whole;
}

/// For this the kernel compares the real users, whatever a namespace calls them. Signal 0 is not
/// sent.
bool may_signal_peer(const descriptor& socket) noexcept {
  int process = -1;
  socklen_t size = sizeof process;
  ::getsockopt(socket.get(), SOL_SOCKET, peer_process_option, &process, &size);
  const descriptor owned(process);
  return owned && ::syscall(SYS_pidfd_send_signal, process, 0, nullptr, 0) == 0;
}

}  // namespace

ucred peer_of(const descriptor& socket) noexcept {
  ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool is_own_user(const descriptor& socket) noexcept {
  const uid_t user = peer_of(socket).uid;
  if (user != ::geteuid()) return false;
  // A user namespace gives this id to everyone that it has no name for.
  static const long overflow_id =
      read_proc_number("/proc/sys/kernel/overflowuid").value_or(usual_overflow_id);
  return user != overflow_id || namespace_maps_every_user() || may_signal_peer(socket);
}

}  // namespace rdmio::detail
