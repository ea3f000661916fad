#pragma once

#include <deque>
#include <optional>

#include "sim/buffer.hpp"
#include "sim/memory.hpp"

namespace rdmio::sim {

struct receive_request {
  std::uint64_t wr_id = 0;
  posted_buffer buffer;
};

struct receive_queue {
  std::deque<receive_request> waiting;
  std::uint32_t depth = 0;
  std::uint32_t max_sge = 0;
  std::uint32_t slots_used = 0;  ///< a slot is in use until its completion is polled
};

struct shared_queue : object, ibv_srq {
  static constexpr object_kind tag = object_kind::shared_receive_queue;

  receive_queue receives;
  std::uint32_t limit = 0;
};

struct send_request {
  std::uint64_t wr_id = 0;
  ibv_wr_opcode opcode = {};
  unsigned flags = 0;
  std::uint32_t length = 0;
  std::uint32_t immediate = 0;
  std::uint32_t key = 0;  ///< remote, to bind, or to invalidate
  std::uint64_t remote_address = 0;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  window_binding binding;
  posted_buffer buffer;
  std::vector<std::byte> copied;  ///< inline data, or what iWARP has handed to TCP

  ibv_wc_status status = IBV_WC_SUCCESS;
  std::uint8_t timeouts = 0;
  std::uint8_t rnr_retries = 0;
  bool begun = false;  ///< the responder has taken its first packet
  bool completed = false;
  /// With `profile::timing`: when its last byte reaches the peer, and when the answer is back.
  std::optional<duration> arrives;
  std::optional<duration> answered;
  std::uint32_t bytes_on_wire = 0;

  bool is_send() const {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
           opcode == IBV_WR_SEND_WITH_INV;
  }
  bool is_write() const {
    return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  bool is_local() const { return opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV; }
  bool carries_data() const { return is_send() || is_write(); }
  bool fetches_data() const { return opcode == IBV_WR_RDMA_READ || is_atomic(); }
  bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  bool needs_receive() const { return is_send() || has_immediate(); }
};

/// Each request passes three stages in order: the card fetches it, it is delivered to the peer,
/// and the peer's answer comes back. It then leaves `requests`.
struct send_pipeline {
  struct stage {
    std::size_t next = 0;  ///< an index into `requests`
    bool scheduled = false;
  };

  std::deque<send_request> requests;
  stage fetch;
  stage deliver;
  stage answer;
  bool sending = false;  ///< with `profile::timing`, whether a packet is on its way out
  bool responding = false;
  bool fetch_halted = false;  ///< nothing moves past a request that has failed
  bool deliver_halted = false;
  std::uint32_t reads_in_flight = 0;
  std::uint64_t bytes_in_socket = 0;
  std::uint32_t unreported_slots = 0;  ///< of unsignalled requests, freed with the next completion
};

struct queue_pair : object, ibv_qp {
  static constexpr object_kind tag = object_kind::queue_pair;

  /// Holds the true state. `ibv_qp::state` changes only on modify and query, as in libibverbs.
  ibv_qp_attr attributes = {};
  bool signal_all = false;
  card* destination = nullptr;
  std::uint32_t connection = 0;  ///< the number of its connection id, if any
  bool accepted = false;         ///< on the passive side of a connection
  bool heard_from_peer = false;
  bool last_receive_reported = false;

  send_pipeline sends;
  std::uint32_t send_slots_used = 0;
  receive_queue receives;
  std::optional<receive_request> filling;  ///< taken by a message that is still arriving
  std::uint32_t reads_served = 0;

  ibv_qp_state true_state() const { return attributes.qp_state; }
  /// Such a pair is a program's trial of the card, and may be meant to fail.
  bool is_loopback() const { return destination == home && attributes.dest_qp_num == number; }
  shared_queue* shared() const { return static_cast<shared_queue*>(srq); }
};

// queue_pair.cpp
int create_queue_pair(world& w, protection_domain& domain, ibv_qp_init_attr& wanted,
                      queue_pair*& created);
/// What resetting and destroying have in common.
void wipe(world& w, queue_pair& qp);
/// What destroying does, short of retiring the object.
void dismantle(world& w, queue_pair& qp);
/// Forgets all posted work, with no completions.
void discard_work(world& w, queue_pair& qp);
/// Moves to the error state. The flush follows a little later.
void fail_queue_pair(world& w, queue_pair& qp);
void schedule_flush(world& w, queue_pair& qp);

// queue_pair_state.cpp
/// Why the packets of `from` cannot reach `to`, or null.
const char* path_fault(const queue_pair& from, const queue_pair& to);
int modify_queue_pair(world& w, queue_pair& qp, const ibv_qp_attr& wanted, int mask);
/// The same without the checks, for the connection manager's part in the kernel.
void apply_attributes(world& w, queue_pair& qp, const ibv_qp_attr& wanted, int mask);

// post.cpp
int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad);
int post_receive(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** bad);
int post_shared_receive(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** bad);

// requester.cpp
/// Schedules every stage that has something to do.
void resume_sending(world& w, queue_pair& qp);
/// Delivers at once what iWARP has handed to TCP, as an orderly close does.
void drain_socket(world& w, queue_pair& qp);
void complete_send(world& w, queue_pair& qp, send_request& request, ibv_wc_status status);

// timed_wire.cpp
/// Puts what has been fetched, and the answers to what has been delivered, on the wire.
void keep_wire_busy(world& w, queue_pair& qp);
duration wire_time(const card& from, const card* to, std::uint64_t bytes);
/// Whether the host takes the bytes for the region with this key at half the wire's speed.
bool is_slow_to_write(world& w, std::uint32_t key);

// responder.cpp. Each returns the status that the requester is to see.
/// The first packet arrives. IBV_WC_RNR_RETRY_EXC_ERR means that no receive was waiting.
ibv_wc_status begin_request(world& w, queue_pair& from, queue_pair& to, send_request& request);
/// The rest of a SEND or WRITE arrives.
ibv_wc_status finish_request(world& w, queue_pair& from, queue_pair& to, send_request& request);
/// A READ or atomic is carried out, and its result placed.
ibv_wc_status serve_request(world& w, queue_pair& from, queue_pair& to, send_request& request);
void fail_receive(world& w, queue_pair& qp, receive_request& request, ibv_wc_status status);
/// Call it just before a queue pair stops.
void leave_late_writes(world& w, queue_pair& qp);

}  // namespace rdmio::sim
