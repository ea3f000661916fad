#pragma once

#include <rdmio/options.hpp>
#include <rdmio/stats.hpp>
#include <rdmio/verbs/memory_window.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <vector>

#include "memory/block.hpp"
#include "transport/direct_path.hpp"
#include "transport/rdma/card_exposure.hpp"
#include "transport/rdma/card_traits.hpp"

namespace rdmio::detail {

class device_context;
class send_queue;

/// What a `card_path` needs of its link.
class card_host {
 public:
  virtual bool may_post() const noexcept = 0;
  /// Fails the link if a post has been refused.
  virtual void check_post(const result<void>& posted) noexcept = 0;
  virtual void report_room() noexcept = 0;
  /// Fails the link, and flushes its requests.
  virtual void stop_card() noexcept = 0;
  /// After that, once no memory window holds it.
  virtual void destroy_pair() noexcept = 0;

 protected:
  ~card_host() = default;
};

/// A link's READs, WRITEs, atomics and memory windows. They borrow slots from the send queue, but
/// never so many that SENDs could not go on.
class card_path final : public direct_path {
 public:
  struct connected_pair {
    const verbs::queue_pair* pair;
    send_queue* sends;
    std::uint32_t cq_slot;
    /// The most that one work request may move: the smaller of both cards' limits.
    std::uint32_t largest_transfer;
    verbs::remote_address probe_target;
    verbs::remote_address flush_target;
  };

  card_path(card_host& host, device_context& home, connection_stats& stats,
            const connection_options& options) noexcept
      : host_(host),
        context_(home),
        stats_(stats),
        shared_keys_(options.shared_keys),
        zero_copy_threshold_(options.zero_copy_threshold) {}
  virtual ~card_path() = default;

  void start(const connected_pair& queues) noexcept { queues_ = queues; }
  /// The halves of `cut`: before the queue pair is destroyed, and after.
  void release_windows() noexcept;
  void forget_work() noexcept;

  bool is_card() const noexcept override { return true; }
  bool has_atomics() const noexcept override;
  bool has_global_atomics() const noexcept override;
  bool can_lend(const memory_part& bytes) const noexcept override;
  pci_distance distance_to(const gpu& device) noexcept override;
  std::size_t most_exposures() const noexcept override;
  bool may_expose(std::size_t count) noexcept override;
  result<std::unique_ptr<exposure>> prepare_message(const memory_part& bytes) noexcept override;
  result<std::unique_ptr<exposure>> prepare_window(const memory_part& bytes, rights allowed,
                                                   registration_tries& tries) noexcept override;
  void expose(exposure& prepared) noexcept override;
  result<void> prepare(direct_job& job) noexcept override;
  result<bool> issue(direct_job& job) noexcept override;
  void cut(bool orderly) noexcept override;

  /// Returns whether the completion shows that the peer's card is there.
  bool on_completion(std::uint32_t number) noexcept;
  /// Call it when slots have come free.
  void resume() noexcept {
    if (waits_) [[unlikely]]
      wake();
  }

  // For exposures.
  const card_traits& traits() const noexcept;
  void invalidate(card_exposure& bound) noexcept;
  void keep(verbs::memory_window unbound) noexcept;

 private:
  /// A posted request. It is for a job or for an exposure.
  struct posted {
    direct_job* job = nullptr;
    card_exposure* window = nullptr;
    std::uint32_t bytes = 0;
    bool done = false;
    registration_ptr registration = nullptr;
  };

  static error unwritable_pages() noexcept;
  registrar& registrations() const noexcept;
  result<void> wake_if_waiting(result<void> step) noexcept;
  void report_room() noexcept;
  result<void> find_key(direct_job& job) noexcept;
  result<void> use_whole_region(direct_job& job);
  result<void> register_exactly(direct_job& job, const memory_part& bytes);
  result<void> register_next_run(direct_job& job);
  bool make_tables() noexcept;
  template <class Open>
  result<std::unique_ptr<exposure>> prepare(const memory_part& bytes, rights allowed,
                                            Open open) noexcept;
  bool binds_over_whole(const memory_part& bytes) const noexcept;
  result<registration_ptr> register_whole(const card_exposure& offered) noexcept;
  result<void> confine(card_exposure& offered, registration_tries& tries) noexcept;
  result<void> share_key(card_exposure& offered, registration_tries& tries) noexcept;
  result<void> keep_key(card_exposure& offered, registration_tries& tries) noexcept;
  bool is_inline(const direct_job& job, std::size_t size) const noexcept;
  std::uint32_t in_flight() const noexcept { return next_ - oldest_; }
  std::uint32_t free_slots() const noexcept;
  std::uint64_t take_slot(posted entry) noexcept;
  ibv_send_wr next_request(direct_job& job, ibv_sge& part, bool& finished);
  ibv_send_wr atomic_request(direct_job& job, ibv_sge& part);
  std::byte* result_slot(std::uint32_t number) const noexcept;
  void post_invalidations() noexcept;
  ibv_send_wr read_behind(direct_job& write, ibv_sge& part);
  void flush(direct_job& job, registration_ptr registration) noexcept;
  void retire(posted entry, std::uint32_t number) noexcept;
  void wake() noexcept;

  card_host& host_;
  device_context& context_;
  connection_stats& stats_;
  connected_pair queues_{};
  /// Whether keys that work on every connection of the card may be handed out.
  bool shared_keys_;
  std::size_t zero_copy_threshold_;
  bool waits_ = false;
  bool cut_ = false;
  /// By number. It is made on first use.
  std::vector<posted> ring_;
  std::uint32_t oldest_ = 0;
  std::uint32_t next_ = 0;
  std::size_t bytes_in_flight_ = 0;
  /// The region that was used last, which saves the registrar's lock.
  std::uint64_t known_region_ = 0;
  std::weak_ptr<const registration> known_whole_;
  /// Runs while a worker thread is registering memory that somebody waits for.
  timer registering_;
  /// Where the card puts what atomics find.
  block_ptr results_;

  /// Those that have a remote key.
  list<card_exposure> exposures_;
  list<card_exposure> awaiting_invalidation_;
  std::vector<verbs::memory_window> spare_windows_;
};

}  // namespace rdmio::detail
