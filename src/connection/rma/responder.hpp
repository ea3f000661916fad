#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <deque>

#include "transport/direct_path.hpp"

namespace rdmio::detail {

/// Serves the peer's one-sided operations that come as frames, and answers them in order.
/// As a card does, it fails the connection over one that reaches past what is offered.
class responder {
 public:
  explicit responder(connection_core& owner) : core_(owner) {}

  result<void> on_request(frame_header header, byte_view payload);
  result<void> pump() noexcept;
  void stop() noexcept {
    due_.clear();
    next_turn_.unlink();
  }

 private:
  /// A peer that keeps up with its answers must not hold the loop.
  static constexpr std::size_t bytes_per_turn = std::size_t{1} << 20;

  /// For a read, `asked` holds what is left of it. For an atomic, its operand is what was found.
  struct answer {
    frame_type type;
    bool of_offer;
    served_request asked;
  };

  result<void> write(frame_header header, byte_view payload);
  result<std::uint64_t> apply_atomic(frame_type type, const served_request& asked) const;
  const std::byte* source_of(const answer& read) const noexcept;
  result<void> add(const answer& due);
  void go_on() noexcept;

  connection_core& core_;
  std::deque<answer> due_;
  std::size_t answered_ = 0;
  operation_node next_turn_;
};

}  // namespace rdmio::detail
