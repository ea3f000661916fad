#pragma once

#include "connection/gpu/gpu_ring.hpp"
#include "connection/gpu/staged_sink.hpp"
#include "connection/gpu/staged_source.hpp"

namespace rdmio::detail {

class connection_context;

/// What a connection needs to move a GPU's bytes in frames. It is made on first use, and also
/// serves receives after the connection has ended.
class gpu_staging {
 public:
  /// It can throw.
  explicit gpu_staging(connection_context& owner);
  ~gpu_staging() { finish_all(); }

  /// Has the connection go on with what has waited for the GPU, from the loop.
  void wake() noexcept;
  continuation waker() noexcept { return continuation::to<&gpu_staging::wake>(this); }
  /// Some bytes are missing, so the connection must end.
  void fail(const error& cause) noexcept;
  const std::optional<error>& failure() const noexcept { return failure_; }
  /// The bytes behind a `slot_reference` of the peer's. Nothing if it may not say that.
  std::optional<arrived_bytes> find_slot(byte_view reference) const noexcept;
  /// For the caller to fill in at once. It can throw.
  result<order_ptr> order_copies(gpu& device, continuation on_done) {
    return copier.add(device, on_done, this);
  }
  /// As `gpu_copier::hold_back`. The copies of its rails count too.
  void hold_back(operation_node& completed, bool& waiting) noexcept {
    copier.hold_back(completed, waiting, this);
  }
  /// It blocks, for memory that is needed back now.
  void finish_copies() noexcept;
  /// The same once its rails have ended, so that nothing need be held back any more.
  void finish_all() noexcept;

  connection_context& context;
  gpu_copier& copier;
  gpu_ring ring;
  staged_sink sink;
  read_ahead ahead;

 private:
  void go_on() noexcept;

  std::optional<error> failure_;
  operation_node wake_later_;
};

}  // namespace rdmio::detail
