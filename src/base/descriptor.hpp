#pragma once

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/fork.hpp"

namespace rdmio::detail {

/// Owns a file descriptor.
class descriptor {
 public:
  descriptor() = default;
  explicit descriptor(int fd) noexcept : fd_(fd) {}
  descriptor(descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  descriptor& operator=(descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~descriptor() { reset(); }

  /// Takes the descriptor that `call` returns, and keeps it from forked children. If the result is
  /// empty, errno says why.
  template <class Call>
  static descriptor open(Call call) noexcept {
    const fork_guard guard;
    descriptor opened(call());
    if (close_on_fork(opened.fd_, guard)) return opened;
    opened.reset();
    errno = ENOMEM;
    return opened;
  }

  int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

  void reset() noexcept {
    if (fd_ < 0) return;
    const fork_guard guard;
    forget_descriptor(fd_, guard);
    ::close(std::exchange(fd_, -1));
  }

 private:
  int fd_ = -1;
};

}  // namespace rdmio::detail
