#pragma once

#include <rdmio/verbs/async_event.hpp>
#include <rdmio/verbs/shared_receive_queue.hpp>

#include <memory>
#include <unordered_map>

#include "transport/rdma/completion_poller.hpp"
#include "transport/rdma/receive_ledger.hpp"

namespace rdmio::detail {

class device_context;

/// A shared receive queue of small buffers, for the links of one device context that ask for it.
/// Each credit that a link hands out is a promise, and the queue holds a receive for every promise.
///
/// Its links own it together, since it must outlive the last of their queue pairs. It is done with
/// the loop once the last has left.
class shared_receives final : public completion_handler {
 public:
  struct member {
    rdma_link* link;
    std::uint32_t pair_number;
    /// The queue's slots that are set aside for it, and how many of them it has promised.
    std::uint32_t slots;
    std::uint32_t promised = 0;
    /// Its queue pair cannot be filling a buffer with a lower serial number.
    std::uint64_t floor;
  };

  /// Null if the card has no such queues.
  static result<std::shared_ptr<shared_receives>> create(device_context& home);

  shared_receives(device_context& home, verbs::shared_receive_queue queue, std::uint32_t depth,
                  completion_poller& poller);
  virtual ~shared_receives() { retire(); }

  const verbs::shared_receive_queue& queue() const noexcept { return queue_; }
  /// Where the receives complete.
  completion_poller& poller() const noexcept { return *poller_; }
  /// Whether new links may join. One that has lost many slots for good would keep them narrow.
  bool in_service() const noexcept {
    return poller_ != nullptr && !failed_ && ledger_.slots_lost() <= depth_ / 4;
  }
  bool has_room_for_a_link() const noexcept;

  /// Sets aside the least receives. Drain the completions first: some cards leave those of a
  /// destroyed queue pair behind, and give its number out again.
  member& join(rdma_link& link, std::uint32_t pair_number);
  /// Its queue pair is about to be destroyed, and may take up to `most_lost` buffers with it.
  void leave(const member& leaving, std::uint32_t most_lost) noexcept;

  /// Sets aside one more slot, unless that would leave little for new links.
  bool widen(member& wider) noexcept;
  void narrow(member& narrower) noexcept;

  /// Backs one more credit once `post` has been called. If there is a receive to spare, `buffer`
  /// goes back to the pool; if one is needed and `buffer` is null, it comes from there.
  result<void> promise(member& giver, block_ptr buffer) noexcept;
  result<void> post() noexcept;

  void on_completion(work_id id, const ibv_wc& done) noexcept override;
  /// The event may well be about something else.
  void on_async_event(const verbs::async_event& event) noexcept;
  void fail(error cause) noexcept override;

 private:
  std::uint32_t slots_taken() const noexcept { return set_aside_ + ledger_.slots_forfeit(); }
  bool has_surplus() const noexcept;
  void search_later() noexcept;
  void search_for_lost_buffers() noexcept;
  void retire() noexcept;

  device_context& home_;
  completion_poller* poller_;
  std::uint32_t cq_slot_ = 0;
  std::uint32_t depth_;
  std::uint32_t set_aside_ = 0;
  std::uint32_t promised_ = 0;
  /// The newest in the ledger, which the card does not have yet.
  std::uint32_t unposted_ = 0;
  bool failed_ = false;
  /// By queue-pair number, since a receive's own id cannot tell who will take it.
  std::unordered_map<std::uint32_t, member> members_;
  timer search_timer_;
  receive_ledger ledger_;
  /// Last, so that it goes before its buffers.
  verbs::shared_receive_queue queue_;
};

}  // namespace rdmio::detail
