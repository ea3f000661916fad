// The receiving side of the card: it matches receives, checks keys and moves the bytes.
#include <endian.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/shared_bytes_mark.hpp"
#include "sim/cm.hpp"
#include "sim/completion.hpp"
#include "sim/device.hpp"
#include "sim/device_writes.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

using piece = posted_buffer::piece;

/// This much of a message's end is placed before the rest, which defeats polling its last byte.
constexpr std::uint32_t early_bytes = 8;

void add_receive_completion(world& w, queue_pair& qp, const ibv_wc& wc, bool solicited,
                            const std::byte* placed_late = nullptr) {
  const std::uint32_t source = qp.srq != nullptr ? qp.shared()->number : qp.number;
  add_completion(w, queue_of(qp.recv_cq),
                 {.wc = wc, .receive_queue = source, .placed_late = placed_late}, solicited);
}

/// Fails the responder over something that no completion of its own explains.
ibv_wc_status reject(world& w, queue_pair& to, ibv_wc_status status) {
  const bool access = status == IBV_WC_REM_ACCESS_ERR;
  raise_event(w, to.context, to, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  fail_queue_pair(w, to);
  return status;
}

ibv_wc_status reject_receive(world& w, queue_pair& to, ibv_wc_status local, ibv_wc_status remote) {
  auto taken = std::exchange(to.filling, {});
  fail_receive(w, to, *taken, local);
  fail_queue_pair(w, to);
  return remote;
}

bool take_receive(world& w, queue_pair& to) {
  shared_queue* shared = to.shared();
  auto& waiting = (shared != nullptr ? shared->receives : to.receives).waiting;
  if (waiting.empty()) return false;
  to.filling = std::move(waiting.front());
  waiting.pop_front();
  to.filling->buffer.check_unchanged(w, to, to.filling->wr_id);
  to.filling->buffer.stop_watching();
  if (shared != nullptr && waiting.size() < shared->limit) {
    shared->limit = 0;
    raise_event(w, shared->context, *shared, IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  return true;
}

bool fits_the_path(world& w, const queue_pair& from, const queue_pair& to,
                   const send_request& request) {
  if (request.length > to.home->profile.max_message_size) {
    w.violate(rule::message_too_large, from,
              std::to_string(request.length) + " bytes, but its peer's largest message is " +
                  std::to_string(to.home->profile.max_message_size));
    return false;
  }
  const ibv_mtu ours = from.attributes.path_mtu;
  const ibv_mtu theirs = to.attributes.path_mtu;
  if (ours == theirs || request.length <= bytes_of(std::min(ours, theirs))) return true;
  w.violate(rule::path_mismatch, from,
            "its path MTU is " + std::to_string(bytes_of(ours)) + " and its peer's is " +
                std::to_string(bytes_of(theirs)));
  return false;
}

ibv_wc_status admit_read(world& w, const queue_pair& from, queue_pair& to,
                         const send_request& request) {
  if (to.reads_served == to.attributes.max_dest_rd_atomic) {
    w.violate(rule::read_depth, from,
              "more READs and atomics at once than the " + std::to_string(to.reads_served) +
                  " that its peer has resources for");
    return reject(w, to, IBV_WC_REM_INV_REQ_ERR);
  }
  if (request.is_atomic() && (request.remote_address % 8 != 0 || !to.home->profile.atomics)) {
    w.violate(rule::bad_request, from, "an atomic needs 8-byte alignment and a peer with atomics");
    return reject(w, to, IBV_WC_REM_INV_REQ_ERR);
  }
  ++to.reads_served;
  return IBV_WC_SUCCESS;
}

void corrupt(const card& server, defect kind, const piece& placed, std::uint32_t length) {
  constexpr std::uint32_t least = 4096;
  if (server.profile.defect == kind && std::min(length, placed.length) >= least)
    placed.data[least - 1] ^= std::byte{1};
}

/// Moves the last `count` bytes of a SEND or WRITE. Keys are checked each time, since memory can
/// be deregistered between two packets.
ibv_wc_status place(world& w, queue_pair& from, queue_pair& to, send_request& request,
                    std::uint32_t count) {
  if (count == 0) return IBV_WC_SUCCESS;
  const piece copied{request.copied.data(), request.length, 0};
  std::span<const piece> source(&copied, 1);
  if (request.copied.empty()) {
    if (!request.buffer.reachable(w, from)) return IBV_WC_LOC_PROT_ERR;
    source = request.buffer.pieces();
  }
  piece remote{nullptr, request.length, request.key};
  std::span<const piece> target(&remote, 1);
  if (request.is_write()) {
    remote.data = remote_bytes(w, to, request.key, request.remote_address, request.length,
                               IBV_ACCESS_REMOTE_WRITE);
    if (remote.data == nullptr) return reject(w, to, IBV_WC_REM_ACCESS_ERR);
  } else if (to.filling->buffer.reachable(w, to)) {
    target = to.filling->buffer.pieces();
  } else {
    return reject_receive(w, to, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
  }
  move_bytes(w, target, source, request.length - count, count);
  corrupt(*to.home, request.is_write() ? defect::corrupts_writes : defect::corrupts_sends,
          target.front(), count);
  return IBV_WC_SUCCESS;
}

/// mlx5 delivers such a message with a `memcpy` when its completion is polled.
bool is_placed_late(const send_request& request) {
  return request.is_send() && request.length > 0 && request.length <= 64;
}

void complete_receive(world& w, queue_pair& to, const send_request& request) {
  auto taken = std::exchange(to.filling, {});
  const std::byte* const placed_late =
      is_placed_late(request) && detail::has_shared_bytes(taken->wr_id)
          ? taken->buffer.pieces().front().data
          : nullptr;
  taken->buffer.release(w);
  ibv_wc wc = scrambled_completion(w, taken->wr_id, IBV_WC_SUCCESS, to.number);
  wc.opcode = request.is_write() ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  wc.byte_len = request.length;
  wc.wc_flags &= IBV_WC_GRH;
  if (request.has_immediate()) {
    wc.wc_flags |= IBV_WC_WITH_IMM;
    wc.imm_data = request.immediate;
  } else if (request.opcode == IBV_WR_SEND_WITH_INV) {
    wc.wc_flags |= IBV_WC_WITH_INV;
    wc.invalidated_rkey = request.key;
  }
  // Soft-iWARP loses the solicited bit.
  const bool solicited = (request.flags & IBV_SEND_SOLICITED) != 0 && !to.home->iwarp();
  add_receive_completion(w, to, wc, solicited, placed_late);
}

/// Under relaxed ordering, either of two WRITEs that are in flight may land last.
void check_write_order(world& w, const queue_pair& from, const send_request& request) {
  const memory_region* const target = region_behind(w, request.key);
  if (target == nullptr || (target->access & IBV_ACCESS_RELAXED_ORDERING) == 0) return;
  for (const send_request& earlier : from.sends.requests) {
    if (&earlier == &request) return;
    if (earlier.is_write() && earlier.remote_address < request.remote_address + request.length &&
        request.remote_address < earlier.remote_address + earlier.length)
      return w.violate(rule::bad_attributes, from, "its WRITEs overlap under relaxed ordering");
  }
}

/// A late copy crashes on a device's memory, and overwrites what has landed there since.
void check_short_receive(world& w, const queue_pair& to, const send_request& request) {
  if (request.length == 0) return;
  const piece& target = to.filling->buffer.pieces().front();
  const auto is_overwritten = [&](const completion& unpolled) {
    return unpolled.wc.qp_num == to.number && unpolled.placed_late >= target.data &&
           unpolled.placed_late < target.data + request.length;
  };
  if (detail::has_shared_bytes(to.filling->wr_id) &&
      std::ranges::any_of(queue_of(to.recv_cq).entries, is_overwritten))
    w.violate(rule::buffer_changed, to, "a message has landed on a short one that is unpolled");
  if (!is_placed_late(request)) return;
  std::uint64_t passed = 0;
  for (const piece& each : to.filling->buffer.pieces()) {
    const memory_region* const region = region_behind(w, each.key);
    if (passed < request.length && region != nullptr && region->on_device())
      return w.violate(rule::bad_request, to, "a short message has arrived in device memory");
    passed += each.length;
  }
}

/// Only a card with global atomics keeps the processor from coming between its load and its store.
std::uint64_t apply_atomic(const send_request& request, std::byte* word, bool global) {
  const std::atomic_ref shared(*reinterpret_cast<std::uint64_t*>(word));
  for (std::uint64_t before = shared.load();;) {
    std::uint64_t after = before + request.compare_or_add;
    if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
      after = before == request.compare_or_add ? request.swap : before;
    }
    if (!global) shared.store(after);
    if (!global || shared.compare_exchange_strong(before, after)) return before;
  }
}

}  // namespace

ibv_wc_status begin_request(world& w, queue_pair& from, queue_pair& to, send_request& request) {
  if (!std::exchange(to.heard_from_peer, true)) note_first_packet(w, to);
  if (!fits_the_path(w, from, to, request)) return reject(w, to, IBV_WC_REM_INV_REQ_ERR);
  if (request.fetches_data()) return admit_read(w, from, to, request);

  if (request.needs_receive() && !take_receive(w, to)) {
    if (to.home->iwarp()) reject(w, to, IBV_WC_REM_INV_REQ_ERR);
    return IBV_WC_RNR_RETRY_EXC_ERR;
  }
  if (request.is_send() && request.length > to.filling->buffer.length()) {
    w.violate(rule::receive_too_small, to,
              std::to_string(request.length) + " bytes arrived for a receive of " +
                  std::to_string(to.filling->buffer.length()));
    return reject_receive(w, to, IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
  }
  if (request.is_write()) {
    check_write_order(w, from, request);
  } else if (to.filling->buffer.valid()) {
    check_short_receive(w, to, request);
  }
  return place(w, from, to, request, std::min(request.length, early_bytes));
}

ibv_wc_status finish_request(world& w, queue_pair& from, queue_pair& to, send_request& request) {
  // The responder was reset and connected again in the middle of the message.
  if (request.needs_receive() && !to.filling) return reject(w, to, IBV_WC_REM_INV_REQ_ERR);
  if (request.completed) request.buffer.check_unchanged(w, from, request.wr_id);
  const ibv_wc_status status = place(w, from, to, request, request.length);
  if (status != IBV_WC_SUCCESS) return status;
  if (request.opcode == IBV_WR_SEND_WITH_INV && !invalidate_window(w, to, request.key)) {
    return reject(w, to, IBV_WC_REM_ACCESS_ERR);
  }
  if (request.needs_receive()) complete_receive(w, to, request);
  return IBV_WC_SUCCESS;
}

ibv_wc_status serve_request(world& w, queue_pair& from, queue_pair& to, send_request& request) {
  if (to.reads_served > 0) --to.reads_served;
  if (request.length == 0) return IBV_WC_SUCCESS;
  const unsigned access = request.is_atomic() ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_READ;
  piece source{remote_bytes(w, to, request.key, request.remote_address, request.length, access),
               request.length, request.key};
  if (source.data == nullptr) return reject(w, to, IBV_WC_REM_ACCESS_ERR);
  std::uint64_t before = 0;
  if (request.is_atomic()) {
    before = apply_atomic(request, source.data, to.home->profile.global_atomics);
    if (from.home->profile.big_endian_atomics) before = htobe64(before);
    source.data = reinterpret_cast<std::byte*>(&before);
  }
  if (!request.buffer.reachable(w, from)) return IBV_WC_LOC_PROT_ERR;
  move_bytes(w, request.buffer.pieces(), {&source, 1}, 0, request.length);
  corrupt(*to.home, defect::corrupts_reads, request.buffer.pieces().front(), request.length);
  return IBV_WC_SUCCESS;
}

void fail_receive(world& w, queue_pair& qp, receive_request& request, ibv_wc_status status) {
  request.buffer.check_unchanged(w, qp, request.wr_id);
  request.buffer.release(w);
  add_receive_completion(w, qp, scrambled_completion(w, request.wr_id, status, qp.number), false);
}

}  // namespace rdmio::sim
