#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <array>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "connection/fragment_target.hpp"
#include "connection/gpu/staged_sink.hpp"
#include "connection/gpu/staged_source.hpp"
#include "connection/rma/range_cursor.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class connection_context;
struct one_sided;

error malformed_request() noexcept;

/// Serves the peer's one-sided operations that come as frames, and answers them in order.
/// It refuses one for a window that has been cut, and fails the connection over one that reaches
/// past what was offered. responder_gpu.cpp has what windows and offers on a GPU add.
class responder final : public fragment_target {
 public:
  responder(connection_context& owner, one_sided& parts) : context_(owner), parts_(parts) {}
  virtual ~responder() = default;

  result<void> on_request(frame_header header, byte_view payload);
  /// The data of a streamed write starts.
  result<void> begin_stream(std::size_t size) noexcept;
  result<void> pump() noexcept;
  bool refused_last_write() const noexcept { return refused_last_write_; }
  void stop() noexcept {
    for (auto& lane : due_) lane.clear();
    next_turn_.unlink();
    landing_.clear();
    stream_block_.reset();
  }
  /// Stops reading from GPU memory that is no longer offered. Returns whether copies from that, or
  /// to `window`, may be running.
  bool drop_copies(std::optional<std::uint64_t> window) noexcept;

 private:
  /// A peer that keeps up with its answers must not hold the loop.
  static constexpr std::size_t bytes_per_turn = std::size_t{1} << 20;

  /// For a read, `asked` holds what is left of it. For an atomic, its operand is what was found.
  struct answer {
    frame_type type;
    std::uint8_t flags;
    served_request asked;
    bool refused = false;
    /// For a read of a list: its ranges, and where the furthest ends.
    std::vector<transfer> ranges = {};
    remote_cursor listed = {};
    std::uint64_t end = 0;
    /// On a GPU: the rest of a read, and the copies that a write's answer waits for.
    std::unique_ptr<staged_source> staged = nullptr;
    staged_sink::ticket last_copy = 0;
  };

  /// Some of the peer's writes to a GPU.
  struct landing_write {
    std::uint64_t window;
    std::size_t charge;
    staged_sink::ticket last_copy;
  };

  enum class progress { written, no_room, idle };

  std::span<std::byte> sink(std::size_t left) const noexcept override;
  void on_filled(std::size_t size, bool last) noexcept override;

  result<void> end_write(answer due);
  result<void> write(frame_header header, byte_view payload);
  result<void> write_range(answer& due, byte_view payload);
  result<void> write_list(answer& due, byte_view payload);
  result<arrived_bytes> bytes_of(const answer& write, byte_view payload) const noexcept;
  result<void> place(answer& write, const exposed_bytes& target, std::span<const transfer> ranges,
                     const arrived_bytes& bytes);
  result<void> place_on_gpu(answer& write, const exposed_bytes& target,
                            std::span<const transfer> ranges, const arrived_bytes& bytes);
  void stage(answer& read, const exposed_bytes& source) const;
  result<void> read_list(frame_header header, byte_view payload);
  bool follows_refusal(frame_header header) const noexcept;
  result<exposed_bytes> target_of(const answer& due, std::size_t size,
                                  rights wanted) const noexcept;
  result<void> apply_atomic(answer& due) const;
  result<exposed_bytes> source_of(const answer& read) const noexcept;
  result<progress> answer_next(std::deque<answer>& lane) noexcept;
  result<void> add(answer due);
  void go_on() noexcept;

  connection_context& context_;
  one_sided& parts_;
  std::array<std::deque<answer>, served_request::lanes.size()> due_;
  std::optional<answer> streamed_;
  /// If that is to a GPU: where its bytes gather, and how many have.
  block_ptr stream_block_;
  std::size_t stream_filled_ = 0;
  std::list<landing_write> landing_;
  std::size_t landing_charge_ = 0;
  std::size_t next_lane_ = 0;
  bool refused_last_write_ = false;
  std::size_t answered_ = 0;
  operation_node next_turn_;
};

}  // namespace rdmio::detail
