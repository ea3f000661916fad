#pragma once

#include <unistd.h>

#include <rdmio/error.hpp>

#include <string>

namespace rdmio::detail {

inline std::unexpected<error> bad_argument(const std::string& why) {
  return std::unexpected(error(errc::invalid_argument, why));
}

inline std::unexpected<error> not_on_host(const std::string& what) {
  return bad_argument(what + " is in a GPU's memory, and must be in the host's");
}

/// "1 block", "2 blocks".
inline std::string counted(std::uint64_t number, std::string_view thing) {
  return std::to_string(number).append(" ").append(thing).append(number == 1 ? "" : "s");
}

inline error engine_closed() noexcept { return {errc::closed, "the engine has been closed"}; }
inline error pool_closed() noexcept { return {errc::closed, "the pool has been closed"}; }

inline error engine_inherited() noexcept {
  return {errc::closed,
          "this engine was made before a fork, and is the parent's (make a new one in the child)"};
}

inline error broken_engine_protocol() noexcept {
  return {errc::protocol, "the peer has broken the engine's protocol"};
}

/// Tells a forked child from the process that made it. The child must not take the locks of what it
/// has inherited, which a thread of the parent may have held.
class process_mark {
 public:
  bool inherited() const noexcept { return ::getpid() != maker_; }

 private:
  pid_t maker_ = ::getpid();
};

}  // namespace rdmio::detail
