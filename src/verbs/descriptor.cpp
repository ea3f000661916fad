#include "verbs/descriptor.hpp"

#include <fcntl.h>

#include "base/failure.hpp"

namespace rdmio::detail {

result<> prepare_event_descriptor(int fd) noexcept {
  const int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ||
      fcntl(fd, F_SETFD, FD_CLOEXEC) < 0) {
    return system_failure("cannot set up an RDMA event descriptor");
  }
  return {};
}

}  // namespace rdmio::detail
