#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>
#include <rdmio/verbs/work_request.hpp>

#include <cstdint>
#include <optional>

namespace rdmio::verbs {

class cm_id;
class completion_queue;
class protection_domain;
class shared_receive_queue;

struct queue_pair_options {
  const completion_queue* send_completions = nullptr;     ///< Required.
  const completion_queue* receive_completions = nullptr;  ///< Null means `send_completions`.
  /// Takes the place of the pair's own receive queue, whose depth and parts are then ignored.
  const shared_receive_queue* shared_receives = nullptr;
  std::uint32_t send_depth = 64;
  std::uint32_t receive_depth = 64;
  std::uint32_t send_parts = 1;     ///< Gather entries in one request.
  std::uint32_t receive_parts = 1;  ///< Scatter entries in one request.
  /// A wish, stepped down until the device takes it. See `capacity().max_inline_data`.
  std::uint32_t inline_size = 0;
  bool signal_all = false;
};

/// The global route header, which RoCE always needs and InfiniBand needs between subnets.
struct global_route {
  ibv_gid peer_gid{};
  std::uint8_t local_gid_index = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 64;
  std::uint32_t flow_label = 0;
};

struct rtr_options {
  std::uint32_t peer_qp_number = 0;
  std::uint32_t peer_psn = 0;  ///< The peer's first sequence number; its low 24 bits count.
  std::uint16_t peer_lid = 0;
  std::optional<global_route> route = std::nullopt;
  std::uint8_t port = 1;
  ibv_mtu mtu = IBV_MTU_1024;  ///< Must be the same at both ends.
  std::uint8_t service_level = 0;
  std::uint8_t responder_resources = 1;  ///< Reads and atomics that the peer may have in flight.
  std::uint8_t min_rnr_timer = 12;       ///< InfiniBand's code: 12 is 0.64 ms, and 0 is 655 ms.
};

struct rts_options {
  std::uint32_t psn = 0;             ///< This end's first sequence number; its low 24 bits count.
  std::uint8_t ack_timeout = 14;     ///< 4.096 µs times 2 to this power; 0 waits for ever.
  std::uint8_t retry_count = 6;      ///< At most 7, which Soft-RoCE takes as endless.
  std::uint8_t rnr_retry_count = 0;  ///< Retries when the peer has no receive; 7 is endless.
  std::uint8_t initiator_depth = 1;  ///< At most the peer's `responder_resources`.
};

/// A reliable-connected queue pair. Keeps its domain, its queues and its id alive. Thread-safe.
///
/// A posted buffer is the device's until its request completes or the pair is destroyed. After
/// destruction, completions that were not yet polled may or may not appear.
class queue_pair : public owner<ibv_qp> {
 public:
  queue_pair() = default;

  /// A pair in the reset state, to be connected with `to_init`, `to_rtr` and `to_rts`.
  [[nodiscard]] static result<queue_pair> create(const protection_domain& domain,
                                                 const queue_pair_options& options);
  /// The one pair of `id`, which connects it. Receives can be posted at once. The domain and the
  /// queues must come from `device::borrow`.
  [[nodiscard]] static result<queue_pair> create(const cm_id& id, const protection_domain& domain,
                                                 const queue_pair_options& options);

  std::uint32_t number() const noexcept { return native()->qp_num; }
  /// What the device gave, which may differ from what was asked for.
  const ibv_qp_cap& capacity() const noexcept { return capacity_; }

  /// `access` holds the IBV_ACCESS_REMOTE_* operations that the peer may use. On iWARP, which only
  /// connects through a `cm_id`, these three give `errc::unsupported`.
  [[nodiscard]] result<> to_init(std::uint8_t port, unsigned access,
                                 std::uint16_t pkey_index = 0) const;
  [[nodiscard]] result<> to_rtr(const rtr_options& options) const;
  [[nodiscard]] result<> to_rts(const rts_options& options = {}) const;
  /// Flushes every posted request. One posted afterwards may be refused or silently lost.
  [[nodiscard]] result<> to_error() const;
  /// Drops every posted request without a completion.
  [[nodiscard]] result<> to_reset() const;
  /// Any other change. `mask` holds IBV_QP_* bits.
  [[nodiscard]] result<> modify(ibv_qp_attr attributes, int mask) const noexcept;

  [[nodiscard]] result<ibv_qp_state> state() const;
  [[nodiscard]] result<ibv_qp_attr> query(int mask) const;

  /// Posts a chain, without allocating unless it fails. A chain can be half posted: on failure
  /// `*unposted` is the first request that was not queued, and those before it are live. It is
  /// null if all were queued but the device could not be told. Count queue slots yourself: drivers
  /// report a full queue and an oversized request alike.
  [[nodiscard]] result<> post_send(ibv_send_wr& chain,
                                   ibv_send_wr** unposted = nullptr) const noexcept {
    ibv_send_wr* refused = nullptr;
    const int status = ibv_post_send(native(), &chain, &refused);
    return detail::post_outcome(status, chain, refused, unposted);
  }
  /// Like `post_send`. Not for a pair with a shared receive queue.
  [[nodiscard]] result<> post_receive(ibv_recv_wr& chain,
                                      ibv_recv_wr** unposted = nullptr) const noexcept {
    ibv_recv_wr* refused = nullptr;
    const int status = ibv_post_recv(native(), &chain, &refused);
    return detail::post_outcome(status, chain, refused, unposted);
  }

  // Each of these posts one request of one part. See work_request.hpp for their needs.

  [[nodiscard]] result<> receive(std::uint64_t id, ibv_sge into) const noexcept {
    ibv_recv_wr request = receive_request(id, {&into, 1});
    return post_receive(request);
  }
  [[nodiscard]] result<> send(std::uint64_t id, ibv_sge from,
                              unsigned flags = IBV_SEND_SIGNALED) const noexcept {
    return post_one(send_request(id, {&from, 1}, flags));
  }
  [[nodiscard]] result<> send_with_immediate(std::uint64_t id, ibv_sge from,
                                             std::uint32_t immediate,
                                             unsigned flags = IBV_SEND_SIGNALED) const noexcept {
    return post_one(send_with_immediate_request(id, {&from, 1}, immediate, flags));
  }
  [[nodiscard]] result<> write(std::uint64_t id, ibv_sge from, remote_address to,
                               unsigned flags = IBV_SEND_SIGNALED) const noexcept {
    return post_one(write_request(id, {&from, 1}, to, flags));
  }
  [[nodiscard]] result<> read(std::uint64_t id, ibv_sge into, remote_address from) const noexcept {
    return post_one(read_request(id, into, from));
  }
  [[nodiscard]] result<> fetch_add(std::uint64_t id, ibv_sge previous, remote_address word,
                                   std::uint64_t addend) const noexcept {
    return post_one(fetch_add_request(id, previous, word, addend));
  }
  [[nodiscard]] result<> compare_swap(std::uint64_t id, ibv_sge previous, remote_address word,
                                      std::uint64_t expected,
                                      std::uint64_t desired) const noexcept {
    return post_one(compare_swap_request(id, previous, word, expected, desired));
  }

 private:
  using owner::owner;

  [[nodiscard]] result<> post_one(ibv_send_wr request) const noexcept { return post_send(request); }

  ibv_qp_cap capacity_{};
};

}  // namespace rdmio::verbs
