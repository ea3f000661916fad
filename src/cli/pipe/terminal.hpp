#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstddef>

namespace rdmio::cli {

inline bool is_terminal(int fd) noexcept { return ::isatty(fd) != 0; }

/// Whether a shell has given the terminal to another job.
inline bool in_background(int fd) noexcept {
  const pid_t foreground = ::tcgetpgrp(fd);
  return foreground > 0 && foreground != ::getpgrp();
}

inline std::size_t columns_of(int fd) noexcept {
  winsize size{};
  return ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace rdmio::cli
