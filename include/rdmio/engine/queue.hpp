#pragma once

#include <rdmio/engine/operation.hpp>

#include <cstdint>
#include <memory>
#include <optional>

namespace rdmio {

namespace detail {
class engine_queue_core;
}  // namespace detail

/// Tells another event loop which operations have completed, through a descriptor. Any thread may
/// use it, and its copies are the same queue.
class engine_queue {
 public:
  /// Throws `std::system_error` if the process has no file descriptors left.
  engine_queue();

  /// Readable for as long as a tag waits. Poll it, but do not read it.
  int fd() const noexcept;

  /// Pushes `tag` once `work` has completed.
  void watch(const engine_operation<>& work, std::uint64_t tag) const;
  void push(std::uint64_t tag) const;
  /// The oldest tag. It does not block.
  std::optional<std::uint64_t> pop() const noexcept;

 private:
  // Shared with the operations that it watches.
  std::shared_ptr<detail::engine_queue_core> core_;
};

}  // namespace rdmio
