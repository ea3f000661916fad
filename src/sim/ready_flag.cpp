#include "sim/ready_flag.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <utility>

namespace rdmio::sim {

ready_flag::ready_flag() : fd_(eventfd(0, EFD_CLOEXEC)) {}

bool ready_flag::blocking() const { return (fcntl(fd_, F_GETFL) & O_NONBLOCK) == 0; }

void ready_flag::set(bool ready) {
  if (std::exchange(ready_, ready) == ready) return;
  eventfd_t count = 1;
  if (ready) {
    eventfd_write(fd_, count);
  } else {
    eventfd_read(fd_, &count);
  }
}

void ready_flag::close() {
  if (fd_ >= 0) ::close(std::exchange(fd_, -1));
}

}  // namespace rdmio::sim
