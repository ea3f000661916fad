#pragma once

#include <rdmio/detail/lanes.hpp>

#include "memory/block.hpp"

namespace rdmio::detail {

/// Whoever takes the messages of a `rendezvous_receiver`, and has the program's receives.
class rendezvous_events {
 public:
  virtual const receive_line& waiting_receives() noexcept = 0;
  /// Whether a message waits, which the next receive will get.
  virtual bool has_queued() const noexcept = 0;
  virtual bool is_discarding() const noexcept = 0;
  /// Whether the program is likely to bring memory for the next large message.
  virtual bool expects_destination() const noexcept = 0;
  /// False while a receive waits for the work of its GPU.
  virtual bool may_fill(const receive_request& asking) const noexcept = 0;
  /// For such a receive, whose completion then waits for these bytes too.
  virtual void fill_on_gpu(const receive_request& asking, std::size_t offset,
                           byte_view bytes) noexcept = 0;
  virtual void on_no_destination() noexcept = 0;

  /// Counts a message whose turn it is, and queues or discards it. False if there is no memory.
  virtual bool enqueue(const queued_message& whole) noexcept = 0;
  /// The same for one that is in `storage`, or in the memory of `borrower`, or nowhere.
  virtual bool take_whole(block_ptr storage, std::size_t size, bool announced,
                          receive_request* borrower) noexcept = 0;
  /// So many offered messages have been handed on, each with those that had come behind it.
  virtual void on_fetched(std::uint64_t total) noexcept = 0;
  /// No more can be handed on for now.
  virtual void on_offers_taken() noexcept = 0;
  /// For a message of this size. It ends the connection.
  virtual void on_no_memory(std::size_t size) noexcept = 0;

 protected:
  ~rendezvous_events() = default;
};

}  // namespace rdmio::detail
