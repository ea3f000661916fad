#pragma once

#include "connection/eager/message_queue.hpp"
#include "connection/eager/reassembly_budget.hpp"
#include "connection/rendezvous/rendezvous_events.hpp"
#include "connection/rma/requester.hpp"

namespace rdmio::detail {

/// The messages that the peer has offered, until they have been fetched, and those that have
/// arrived behind them. It hands them all to the receiver in order.
///
/// It fetches straight into the `receive_into` that will get a message, where it can tell which
/// that is. Otherwise it fetches into a pooled block, since a send must not depend on a receive.
class rendezvous_receiver {
 public:
  /// How an offer has come.
  struct terms {
    bool announced = false;
    /// It was granted with no receive waiting for it, so it keeps its claim until it is received.
    bool early = false;
    bool keys_work = false;
  };

  /// It has what it needs from the start, so that nothing later can run out of memory half way.
  rendezvous_receiver(connection_context& owner, rendezvous_events& input);
  rendezvous_receiver(const rendezvous_receiver&) = delete;
  ~rendezvous_receiver() { stop(); }

  bool empty() const noexcept { return requests_.empty(); }
  bool full() const noexcept { return count_ == message_offer::most_open; }
  std::size_t next_size() const noexcept { return requests_.front().size; }

  /// It takes over what `claim` holds.
  void add(const message_offer& offer, byte_view enclosed, const terms& how,
           reassembly_claim& claim);
  /// Takes a message that must wait for the offered ones. False if there is no memory.
  bool add_behind(const queued_message& whole) noexcept;

  /// Whether it is known that a receive waits for each message here.
  bool all_are_awaited() const noexcept;
  /// Gives back the claim of an early message, if that has been received.
  void review_early_claim() noexcept;
  /// Starts the fetches that should start now.
  void plan() noexcept;
  /// Whether a fetch is writing to this receive's memory.
  bool fills(const receive_request& asking) const noexcept { return filling(asking) != nullptr; }
  /// Lets go of this receive's memory. If a card is filling that, it cannot: then it starts the
  /// grace period and returns true.
  bool cancel(receive_request& asking, errc why) noexcept;
  /// The path has been lost, so the peer's loop must serve what has yet to be fetched.
  void forget_keys() noexcept;
  /// The next receive for which `cancel` has returned true and why, or null.
  std::pair<receive_request*, errc> take_cancelled() noexcept;
  /// Drops everything. The direct path must have been cut.
  void stop() noexcept;

 private:
  struct rendezvous_request;

  struct piece_job final : transfer_job {
    void on_done() noexcept override;
    void on_recalled() noexcept override;
    result<bool> aim() noexcept override;
    bool keys_work() const noexcept override;
    bool card_has_memory() const noexcept;

    rendezvous_request* owner = nullptr;
  };

  struct rendezvous_request : list_hook<rendezvous_request>, recycled, terms {
    rendezvous_request(rendezvous_receiver& owner, const terms& how);
    /// An offer cannot be sent again, so one that stalls overdraws the budget to let others go on.
    void keep_claim() noexcept { claim.seize(size); }

    rendezvous_receiver* home;
    std::uint64_t number = 0;
    std::size_t size = 0;
    message_offer offer;
    std::vector<std::byte> enclosed;

    reassembly_claim claim;
    bool started = false;
    bool copied = false;
    std::size_t unfinished = 0;
    std::vector<piece_job> jobs;
    /// Where it goes. Neither is set if it is discarded.
    block_ptr storage;
    receive_request* borrower = nullptr;
    /// The ranges of its only job, if that has several places.
    std::vector<transfer> runs;
    /// Why that has been cancelled, if it has.
    errc cancelled{};

    /// The messages between it and the next offer.
    std::size_t followers = 0;
    std::size_t largest_follower = 0;
  };

  receive_request* skip(receive_request* asking, const rendezvous_request& passed) const noexcept;
  bool should_wait(const receive_request* asking, const rendezvous_request& offered) const noexcept;
  bool start(rendezvous_request& offered, receive_request* asking) noexcept;
  bool can_scatter(rendezvous_request& offered, std::span<const transfer> runs) const noexcept;
  void fetch(rendezvous_request& offered, const memory_part& into) noexcept;
  void stop_waiting() noexcept;
  void start_grace(const rendezvous_request& cancelled) noexcept;
  void end_grace_if_served() noexcept;
  void hand_on() noexcept;
  bool hand_on(rendezvous_request& whole) noexcept;
  bool take_from_borrower(rendezvous_request& whole) noexcept;
  rendezvous_request* filling(const receive_request& asking) const noexcept;
  bool move_to_own_memory(rendezvous_request& borrowed) noexcept;

  connection_context& context_;
  rendezvous_events& input_;
  heap_pool& pool_;
  requester& requester_;
  /// Owned, oldest first.
  list<rendezvous_request> requests_;
  std::size_t count_ = 0;
  std::uint64_t offers_ = 0;
  queue_ends behind_ends_;
  message_queue behind_;
  reassembly_claim early_claim_;
  timer early_review_;
  timer patience_;
  timer grace_;
  operation_node hand_on_later_;
};

}  // namespace rdmio::detail
