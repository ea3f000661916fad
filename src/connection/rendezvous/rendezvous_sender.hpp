#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include "connection/rails/mirrored_bytes.hpp"
#include "loop/loop_core.hpp"
#include "memory/block.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class connection_context;

/// Null for a part in the host's memory, and for an empty one.
inline gpu* gpu_of_part(const request& send, std::size_t index) noexcept {
  return send.on_gpu && !send.parts[index].empty() ? gpu_behind(send.homes[index]) : nullptr;
}

/// The sends whose bytes the peer fetches for itself, from their `offer` frame until it has.
class rendezvous_sender {
 public:
  enum class outcome { offered, not_now, must_copy };

  explicit rendezvous_sender(connection_context& owner) noexcept : context_(owner) {}

  /// Whether it is offered wherever its bytes lie, so that rails can share it.
  bool is_striped(const request& send) const noexcept;
  /// For a send on a GPU: whether `offer` is likely to take it.
  bool would_offer(const request& send) const noexcept;
  /// After `offered`, this completes the send.
  outcome offer(request& send) noexcept;
  /// False unless the send is one of these. It succeeds, with a copy in its place unless the peer
  /// is quick to fetch it.
  bool cancel(const request& send) noexcept;
  /// The keys are gone, so the peer will ask with frames. It may end the connection.
  void on_path_lost() noexcept;
  /// False if the peer cannot have fetched that many.
  bool on_fetched(std::uint64_t total) noexcept;
  /// For a peer that cannot fetch by itself: bytes of a piece.
  exposed_bytes reach(std::uint64_t piece, std::uint64_t offset, std::uint64_t size) const noexcept;

  /// Visits the pieces that a new rail should mirror.
  void for_each_open(const mirror_visitor& visit) const noexcept;
  /// Completes the sends that have been fetched, and that no card or rail holds any more.
  void complete_settled() noexcept;

  bool all_fetched() const noexcept { return fetched_ == offered_; }
  bool idle() const noexcept { return offers_.empty(); }
  void stop(const error& cause) noexcept;

 private:
  struct open_offer : list_hook<open_offer>, recycled {
    bool has_keys() const noexcept;
    void for_each_piece(const mirror_visitor& visit) const noexcept;

    /// Null once `copy` has taken its place.
    request* send = nullptr;
    block_ptr copy;
    std::uint64_t number = 0;
    std::size_t count = 0;
    std::array<memory_part, message_offer::most_pieces> pieces;
    /// Which of the send's parts they are.
    std::array<std::size_t, message_offer::most_pieces> parts{};
    /// Where the only piece lies, if it has been gathered from all the parts.
    std::vector<transfer> runs;
    /// Null for a piece that only frames can fetch.
    std::array<std::unique_ptr<exposure>, message_offer::most_pieces> exposures;
    /// Runs once the send has been cancelled.
    timer grace;
    bool cancelled = false;
    bool needs_copies = false;
    bool on_gpu = false;
  };

  bool is_lent(const request& send, std::size_t index) const noexcept;
  bool is_piece(const request& send, std::size_t index, bool striped) const noexcept;
  bool is_gathered(const request& send) const noexcept;
  outcome offer_gathered(request& send) noexcept;
  bool is_busy(const open_offer& open) const noexcept;
  void cut_mirrors(const open_offer& open) const noexcept;
  result<bool> open_bulk() noexcept;
  bool write_offer(const open_offer& made, message_offer& table) noexcept;
  bool replace_with_copy(open_offer& open) noexcept;
  void drop_unwritten() noexcept;

  connection_context& context_;
  /// Owned, oldest first.
  list<open_offer> offers_;
  /// Owned: one whose link was lost between its keys and its frame.
  list<open_offer> unwritten_;
  std::uint64_t offered_ = 0;
  std::uint64_t fetched_ = 0;
};

}  // namespace rdmio::detail
