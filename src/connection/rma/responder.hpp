#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "connection/fragment_target.hpp"
#include "connection/rma/range_cursor.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class connection_context;
struct one_sided;

error malformed_request() noexcept;

/// Serves the peer's one-sided operations that come as frames, and answers them in order.
/// It refuses one for a window that has been cut, and fails the connection over one that reaches
/// past what was offered.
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
  }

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
  };

  std::span<std::byte> sink(std::size_t left) const noexcept override;
  void on_filled(std::size_t size, bool last) noexcept override;

  result<void> end_write(answer due);
  result<void> write(frame_header header, byte_view payload);
  result<void> write_range(answer& due, byte_view payload) const;
  result<void> write_list(answer& due, byte_view payload) const;
  result<void> read_list(frame_header header, byte_view payload);
  bool follows_refusal(frame_header header) const noexcept;
  result<std::byte*> target_of(const answer& due, std::size_t size, rights wanted) const noexcept;
  result<void> apply_atomic(answer& due) const;
  result<const std::byte*> source_of(const answer& read) const noexcept;
  result<bool> answer_next(std::deque<answer>& lane) noexcept;
  result<void> add(answer due);
  void go_on() noexcept;

  connection_context& context_;
  one_sided& parts_;
  std::array<std::deque<answer>, served_request::lanes.size()> due_;
  std::optional<answer> streamed_;
  std::size_t next_lane_ = 0;
  bool refused_last_write_ = false;
  std::size_t answered_ = 0;
  operation_node next_turn_;
};

}  // namespace rdmio::detail
