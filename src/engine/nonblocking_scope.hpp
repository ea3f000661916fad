#pragma once

#include <stdexcept>
#include <utility>

namespace rdmio::detail {

/// Marks a thread that is running an engine's loop or an operation's callbacks. If it waited for an
/// operation, it might wait for itself.
class nonblocking_scope {
 public:
  nonblocking_scope() = default;
  nonblocking_scope(const nonblocking_scope&) = delete;
  ~nonblocking_scope() { flag() = was_open_; }

  static bool is_open() noexcept { return flag(); }
  /// Call it before blocking.
  static void forbid() {
    if (is_open()) throw std::logic_error("rdmio: an engine's callback must not block");
  }

 private:
  static bool& flag() noexcept {
    static thread_local constinit bool open = false;
    return open;
  }

  bool was_open_ = std::exchange(flag(), true);
};

}  // namespace rdmio::detail
