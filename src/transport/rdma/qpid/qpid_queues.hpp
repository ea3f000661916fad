#pragma once

#include <array>

#include "memory/registered_pool.hpp"
#include "transport/rdma/pair_link.hpp"
#include "transport/rdma/qpid/qpid_wire.hpp"

namespace rdmio::detail {

/// The queue pair of a `qpid_link`, with its buffers. Each SEND asks for a completion, since that
/// is all the wire has to tell that a message has arrived.
class qpid_queues : public pair_link::pair_parts {
 public:
  static constexpr std::uint32_t deepest_send_queue = 64;

  qpid_queues(control_channel taken, verbs::queue_pair made, std::uint32_t send_depth,
              const qpid_terms& terms) noexcept
      : pair_parts(std::move(taken), std::move(made)), terms_(terms), send_depth_(send_depth) {}
  ~qpid_queues() { pair = {}; }

  /// Takes the buffers, and posts every receive.
  result<void> start(device_context& home, std::uint32_t cq_slot);

  /// A SEND lands behind room for a frame's header, with room for its padding.
  std::byte* frame_at(std::uint32_t receive) const noexcept { return receives_[receive]->data; }
  result<void> post_receive(std::uint32_t receive) noexcept;

  /// Whether a payload of this size can be sent now. If not, a completion will come.
  bool reserve_send(std::size_t size) noexcept;
  /// Only after that.
  result<void> send(const qpid_packet& packet, connection_stats& stats) noexcept;
  /// For each completion of a SEND. Returns whether it had a message.
  bool complete_send() noexcept;

 private:
  struct posted_send {
    /// Null if it went inline.
    block_ptr buffer;
    bool has_message = false;
  };

  bool fits_inline(std::size_t payload) const noexcept {
    return payload + qpid_trailer_size <= inline_size_;
  }

  void take_back(block_ptr buffer) noexcept;

  qpid_terms terms_;
  std::uint32_t send_depth_;
  registered_pool* pool_ = nullptr;
  std::uint32_t cq_slot_ = 0;
  std::uint32_t inline_size_ = 0;
  std::array<block_ptr, qpid_receives> receives_;

  std::array<posted_send, deepest_send_queue> sends_;
  std::uint32_t sends_posted_ = 0;
  std::uint32_t sends_completed_ = 0;
  /// Holds any message, so an empty pool slows the link but cannot stop it. Null while in flight.
  block_ptr own_buffer_;
  std::uint8_t own_class_ = 0;
  /// For the next SEND.
  block_ptr reserved_;
};

}  // namespace rdmio::detail
