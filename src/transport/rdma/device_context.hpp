#pragma once

#include <rdmio/verbs/completion_channel.hpp>

#include <array>
#include <bitset>
#include <list>
#include <memory>

#include "memory/registered_pool.hpp"
#include "transport/rdma/card.hpp"
#include "transport/rdma/completion_poller.hpp"

namespace rdmio::detail {

class pair_link;
class shared_receives;

/// A pool's block as the one part of a receive.
inline ibv_sge whole_of(const block& buffer) noexcept {
  return {reinterpret_cast<std::uintptr_t>(buffer.data),
          static_cast<std::uint32_t>(capacity_of(buffer)), buffer.key};
}

class send_queue;

/// What one loop has for one RDMA device: a pool, completion queues, and the links that their
/// owners have let go of. It goes a second or two after its last link, and takes the device's
/// resources with it.
class device_context final : private card_observer {
 public:
  /// For the device that `id` is bound to.
  static result<device_context*> of(loop_core& owner, const verbs::cm_id& id);
  /// For queue pairs that do without the connection manager. See `card::of`.
  static result<device_context*> of(loop_core& owner, const std::string& device_name);

  device_context(loop_core& owner, std::shared_ptr<card> device);
  /// Gives the last output of lingering links a moment to leave.
  virtual ~device_context();

  loop_core& home() const noexcept { return loop_; }
  card& device() const noexcept { return *card_; }
  registered_pool& pool() const noexcept { return *pool_; }

  /// A completion queue with room for that many more entries.
  result<completion_poller*> find_room(std::uint32_t entries);
  /// The shared receive queue, ready to be joined. Null if the card has none, or it has no room for
  /// another link. It delivers completions, so do not call it from inside a delivery.
  result<std::shared_ptr<shared_receives>> find_shared_receives();
  /// The links that an event about this queue pair may be for. A link puts itself there.
  list<pair_link, device_context>& links_for(std::uint32_t qp_number) noexcept {
    return links_by_number_[qp_number % links_by_number_.size()];
  }
  /// Keeps a link until it has wound down and deletes itself.
  void adopt(pair_link& orphan) noexcept;

  /// Those that wait for a large buffer.
  list<send_queue>& senders_in_line() noexcept { return senders_in_line_; }
  /// Links that want large receive buffers share half of what the pool can spare.
  void count_wanting_large(int change) noexcept { links_wanting_large_ += change; }
  std::size_t share_of_large_buffers() const noexcept {
    return pool_->spare_bytes() / 2 / static_cast<std::size_t>(std::max(links_wanting_large_, 1));
  }

  bool port_is_down(std::uint8_t port) const noexcept { return ports_down_[port]; }

 private:
  class registry;

  result<void> start();
  void completions_ready() noexcept;
  void async_events_ready() noexcept;
  void on_async_event(const verbs::async_event& event) noexcept override;
  void fail_all(const error& cause) noexcept;
  /// Frees what is unused. Returns whether nothing is left.
  bool tidy() noexcept;

  loop_core& loop_;
  std::shared_ptr<card> card_;
  card::observer_ref self_;
  pool_ptr<registered_pool> pool_;
  std::uint32_t vector_;
  verbs::completion_channel channel_;
  std::list<completion_poller> pollers_;
  list<pair_link> orphans_;
  /// Hashed, so that an event for each of many queue pairs does not visit them all.
  std::array<list<pair_link, device_context>, 1024> links_by_number_;
  /// New links join the last.
  std::vector<std::weak_ptr<shared_receives>> shared_receives_;
  watch completion_watch_;
  watch async_watch_;
  list<send_queue> senders_in_line_;
  int links_wanting_large_ = 0;
  std::bitset<256> ports_down_;
  bool used_lately_ = true;
  std::optional<error> failure_;
};

}  // namespace rdmio::detail
