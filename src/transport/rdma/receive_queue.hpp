#pragma once

#include <rdmio/verbs/queue_pair.hpp>

#include "transport/rdma/credits.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/receive_ring.hpp"
#include "transport/rdma/shared_receives.hpp"

namespace rdmio::detail {

/// A link's receive buffers, which follow demand: a few small ones while it is idle, some more
/// while packets keep coming, and more still or large ones while the peer asks for them.
///
/// On a shared queue all are small, and the queue has those that are posted: their places here are
/// empty until a completion fills the oldest.
class receive_queue {
 public:
  receive_queue(std::uint32_t depth, std::uint8_t large_class);

  /// Posts the receives that every connection starts with.
  result<void> start(device_context& home, const verbs::queue_pair& pair, std::uint32_t cq_slot);
  /// The same on a shared queue.
  result<void> start(device_context& home, std::shared_ptr<shared_receives> shared, rdma_link& link,
                     std::uint32_t pair_number);
  /// Call it before the device context goes. The queue pair may take up to `most_lost` shared
  /// receives with it, as far as it has any.
  void retire(std::uint32_t most_lost) noexcept;

  /// Null if the queue pair has receives of its own, and once retired.
  shared_receives* shared() const noexcept { return share_ != nullptr ? shared_.get() : nullptr; }

  receive_credits& credits() noexcept { return credits_; }

  /// The buffer of the receive that has completed. The caller may swap it for another of its size.
  block_ptr& oldest() noexcept { return ring_.oldest(); }
  /// Not on a shared queue.
  std::byte* oldest_bytes() const noexcept { return ring_.oldest_bytes(); }
  /// Lets that buffer be posted again. Until then it is safe from `repost`, which delivering its
  /// frames can lead to.
  void release_oldest() noexcept { ring_.release_oldest(); }
  void release_oldest_unchanged() noexcept { ring_.release_oldest_unchanged(); }

  /// For a packet without frames.
  void note_bare() noexcept { ++uncounted_packets_; }
  void note_hunger() noexcept;
  void note_stall() noexcept { peer_stalled_ = stalled_lately_ = true; }

  std::uint32_t unposted() const noexcept { return ring_.unposted(); }
  bool worth_reposting() const noexcept { return unposted() >= repost_batch_; }
  /// Neither reposting nor a return of credit can be due before so many more packets have come.
  std::int32_t quiet_packets() const noexcept {
    return std::min(static_cast<std::int32_t>(repost_batch_ - unposted()),
                    credits_.packets_before_return(unposted()));
  }
  /// Posts the used buffers in one chain, and grows or shrinks.
  result<void> repost(const verbs::queue_pair& pair) noexcept;

  /// Call it at intervals. Returns whether the link is idle with more than the least, which it can
  /// give back once the peer has used them.
  bool review() noexcept;

 private:
  std::uint32_t size() const noexcept { return ring_.size(); }
  /// Those with frames, since the last review or growth.
  std::uint32_t data_packets() const noexcept {
    return credits_.packets_arrived() - uncounted_packets_;
  }
  void set_wants_large(bool wants_large) noexcept;
  void resize() noexcept;
  void choose_size(block_ptr& buffer) noexcept;
  std::uint32_t receives_for_traffic() const noexcept;
  bool growth_is_due() const noexcept;
  void grow() noexcept;
  bool has_strays() const noexcept;
  std::size_t most_large() const noexcept;
  bool may_add_large() const noexcept { return wants_large_ && large_count_ < most_large(); }
  result<void> post(const verbs::queue_pair& pair, bool as_credit) noexcept;
  result<void> post_shared(bool as_credit) noexcept;

  receive_ring ring_;
  std::uint32_t repost_batch_ = least_receives / 2;
  /// The others are counted, which spares the fast path that.
  std::uint32_t uncounted_packets_ = 0;
  receive_credits credits_;

  std::shared_ptr<shared_receives> shared_;
  shared_receives::member* share_ = nullptr;
  device_context* home_ = nullptr;
  std::uint64_t work_id_ = 0;
  std::uint32_t depth_;
  /// Used buffers past this number are not posted again.
  std::uint32_t ceiling_;
  std::uint8_t large_class_;
  std::uint32_t large_count_ = 0;
  bool wants_large_ = false;
  /// Whether used buffers move to the pool's older chunks.
  bool rehoming_ = false;
  /// Since the last growth.
  bool peer_stalled_ = false;
  // Since the last review.
  bool asked_lately_ = false;
  bool stalled_lately_ = false;
  bool grew_lately_ = false;
};

}  // namespace rdmio::detail
