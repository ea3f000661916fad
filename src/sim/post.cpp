// Posting: what a provider checks before the card sees a request.
#include "base/shared_bytes_mark.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

using watch = posted_buffer::watch;

watch watch_for(std::uint64_t id, watch usual) {
  return detail::has_shared_bytes(id) ? watch::nothing : usual;
}

int refuse(world& w, rule broken, const object& subject, const std::string& detail, int error) {
  w.violate(broken, subject, detail);
  return error;
}

template <class Request>
std::span<const ibv_sge> entries_of(const Request& wr) {
  return {wr.sg_list, static_cast<std::size_t>(wr.num_sge)};
}

int check_entries(world& w, const object& queue, int count, std::uint32_t limit) {
  if (static_cast<std::uint32_t>(count) > limit) {
    return refuse(
        w, rule::bad_request, queue,
        std::to_string(count) + " scatter-gather entries, but it takes " + std::to_string(limit),
        ENOMEM);
  }
  if (count > 0 || queue.home->profile.empty_requests) return 0;
  return refuse(w, rule::bad_request, queue, "this card needs a scatter-gather entry", EINVAL);
}

/// Whether the queue pair can no longer do what is posted. A program cannot always know that.
bool is_late(const queue_pair& qp) {
  return qp.true_state() == IBV_QPS_ERR || qp.home->removed ||
         (qp.true_state() == IBV_QPS_SQD && qp.home->iwarp());
}

late_post fate_when_late(const card& home) {
  const late_post usual = home.profile.after_error;
  return home.removed && usual == late_post::flushed ? late_post::lost : usual;
}

const char* opcode_fault(const card& home, const send_request& request, int entries) {
  const profile& limits = home.profile;
  if (!request.carries_data() && !request.fetches_data() && !request.is_local()) {
    return "not an opcode for a reliable connection";
  }
  if (request.has_immediate() && !limits.immediates) return "this card has no immediate data";
  if (request.is_atomic() && !limits.atomics) return "this card has no atomics";
  if ((request.is_local() || request.opcode == IBV_WR_SEND_WITH_INV) && !limits.memory_windows) {
    return "this card has no memory windows";
  }
  if ((request.flags & IBV_SEND_INLINE) != 0 && !request.carries_data()) {
    return "only a SEND or WRITE can be inline";
  }
  if (home.iwarp() && request.opcode == IBV_WR_RDMA_READ) {
    if (entries > 1) return "an iWARP READ takes one buffer";
    if ((request.flags & IBV_SEND_FENCE) != 0) return "an iWARP READ cannot be fenced";
  }
  return nullptr;
}

void copy_operands(const ibv_send_wr& wr, send_request& request) {
  request.immediate = wr.imm_data;
  if (request.is_atomic()) {
    request.key = wr.wr.atomic.rkey;
    request.remote_address = wr.wr.atomic.remote_addr;
    request.compare_or_add = wr.wr.atomic.compare_add;
    request.swap = wr.wr.atomic.swap;
  } else if (request.is_write() || request.fetches_data()) {
    request.key = wr.wr.rdma.rkey;
    request.remote_address = wr.wr.rdma.remote_addr;
  } else if (wr.opcode == IBV_WR_BIND_MW) {
    const ibv_mw_bind_info& info = wr.bind_mw.bind_info;
    request.key = wr.bind_mw.rkey;
    request.binding = {
        .window = wr.bind_mw.mw == nullptr ? 0 : static_cast<memory_window*>(wr.bind_mw.mw)->number,
        .region = info.mr == nullptr ? 0 : number_in(info.mr->lkey),
        .address = info.addr,
        .length = info.length,
        .access = info.mw_access_flags};
  } else {
    request.key = wr.invalidate_rkey;
  }
}

int copy_inline(world& w, const queue_pair& qp, const ibv_send_wr& wr, std::uint64_t length,
                send_request& request) {
  if (length > qp.attributes.cap.max_inline_data) {
    return refuse(w, rule::bad_request, qp,
                  std::to_string(length) + " inline bytes, but it takes " +
                      std::to_string(qp.attributes.cap.max_inline_data),
                  ENOMEM);
  }
  for (const ibv_sge& entry : entries_of(wr)) {
    if (const auto most = qp.home->profile.inline_per_entry; most != 0 && entry.length > most) {
      return refuse(w, rule::bad_request, qp,
                    "this card takes " + std::to_string(most) + " inline bytes in one entry",
                    EINVAL);
    }
    const auto* region = w.find<memory_region>(number_in(entry.lkey));
    if ((region != nullptr && region->on_device()) || gpu_range_at(w, entry.addr).bytes) {
      return refuse(w, rule::bad_request, qp, "device memory cannot be sent inline", EINVAL);
    }
    const auto* data = reinterpret_cast<const std::byte*>(entry.addr);
    request.copied.insert(request.copied.end(), data, data + entry.length);
  }
  return 0;
}

/// Mistakes that a card finds only when it gets to the request, and reports by a completion.
ibv_wc_status latent_fault(world& w, const queue_pair& qp, const send_request& request,
                           std::uint64_t length) {
  if (!request.buffer.valid()) return IBV_WC_LOC_PROT_ERR;
  if (length > qp.home->profile.max_message_size) {
    w.violate(rule::message_too_large, qp,
              std::to_string(length) + " bytes, but the card's largest message is " +
                  std::to_string(qp.home->profile.max_message_size));
    return IBV_WC_LOC_LEN_ERR;
  }
  if (request.is_atomic() && length != sizeof(std::uint64_t)) {
    w.violate(rule::bad_request, qp, "an atomic's result needs exactly 8 bytes");
    return IBV_WC_LOC_LEN_ERR;
  }
  if (request.fetches_data() && qp.attributes.max_rd_atomic == 0 && !is_late(qp)) {
    w.violate(rule::read_depth, qp, "a READ or atomic, but its initiator depth is 0");
    return IBV_WC_LOC_QP_OP_ERR;
  }
  return IBV_WC_SUCCESS;
}

int take_payload(world& w, const queue_pair& qp, const ibv_send_wr& wr, send_request& request) {
  if (const int error = check_entries(w, qp, wr.num_sge, qp.attributes.cap.max_send_sge)) {
    return error;
  }
  std::uint64_t length = 0;
  for (const ibv_sge& entry : entries_of(wr)) length += entry.length;
  if ((request.flags & IBV_SEND_INLINE) != 0) {
    if (const int error = copy_inline(w, qp, wr, length, request)) return error;
  } else if (request.carries_data()) {
    request.buffer = {w, qp, qp.pd, entries_of(wr), 0, watch_for(wr.wr_id, watch::contents)};
  } else {
    const unsigned sink = IBV_ACCESS_LOCAL_WRITE | (qp.home->iwarp() ? IBV_ACCESS_REMOTE_WRITE : 0);
    request.buffer = {w, qp, qp.pd, entries_of(wr), sink, watch::nothing};
  }
  request.length = static_cast<std::uint32_t>(length);
  request.status = latent_fault(w, qp, request, length);
  return 0;
}

int post_one_send(world& w, queue_pair& qp, const ibv_send_wr& wr) {
  const bool late = is_late(qp);
  if (late && fate_when_late(*qp.home) == late_post::refused) return EINVAL;
  if (!late && qp.true_state() < IBV_QPS_RTS) {
    return refuse(w, rule::wrong_state, qp, "ibv_post_send before it is ready to send", EINVAL);
  }
  if (qp.send_slots_used == qp.attributes.cap.max_send_wr) {
    return refuse(w, rule::send_queue_overrun, qp,
                  "all " + std::to_string(qp.send_slots_used) +
                      " slots are in use; polling a later completion is what frees one",
                  ENOMEM);
  }
  send_request request;
  request.wr_id = wr.wr_id;
  request.opcode = wr.opcode;
  request.flags = wr.send_flags | (qp.signal_all ? IBV_SEND_SIGNALED : 0);
  if (qp.home->profile.ignores_inline) request.flags &= ~unsigned{IBV_SEND_INLINE};
  if (const char* fault = opcode_fault(*qp.home, request, wr.num_sge)) {
    return refuse(w, rule::bad_request, qp, fault, EINVAL);
  }
  copy_operands(wr, request);
  if (!request.is_local()) {
    if (const int error = take_payload(w, qp, wr, request)) return error;
    if (qp.home->iwarp() && qp.accepted && !qp.heard_from_peer) {
      w.violate(rule::client_sends_first, qp, "on iWARP the accepting side must not send first");
    }
  }

  ++qp.send_slots_used;
  ++w.work.work_requests;
  if ((request.flags & IBV_SEND_SIGNALED) != 0) ++w.work.signalled;
  if ((request.flags & IBV_SEND_INLINE) != 0) ++w.work.inlined;
  if (late && fate_when_late(*qp.home) == late_post::lost) return 0;
  request.buffer.hold(w);
  qp.sends.requests.push_back(std::move(request));
  return 0;
}

int post_one_receive(world& w, const object& owner, const ibv_pd* pd, receive_queue& queue,
                     const ibv_recv_wr& wr) {
  if (queue.slots_used == queue.depth) {
    return refuse(w, rule::receive_queue_overrun, owner,
                  "all " + std::to_string(queue.depth) + " slots are in use", ENOMEM);
  }
  if (const int error = check_entries(w, owner, wr.num_sge, queue.max_sge)) return error;
  queue.waiting.push_back(
      {wr.wr_id,
       {w, owner, pd, entries_of(wr), IBV_ACCESS_LOCAL_WRITE, watch_for(wr.wr_id, watch::ends)}});
  ++queue.slots_used;
  ++w.work.receives;
  return 0;
}

int post_own_receive(world& w, queue_pair& qp, const ibv_recv_wr& wr) {
  const bool late = is_late(qp);
  if (late && fate_when_late(*qp.home) == late_post::refused) return EINVAL;
  if (qp.srq != nullptr) {
    return refuse(w, rule::bad_request, qp, "it takes its receives from a shared queue", EINVAL);
  }
  if (!late && qp.true_state() == IBV_QPS_RESET) {
    return refuse(w, rule::wrong_state, qp, "ibv_post_recv in the RESET state", EINVAL);
  }
  if (const int error = post_one_receive(w, qp, qp.pd, qp.receives, wr)) return error;
  if (late && fate_when_late(*qp.home) == late_post::lost) {
    qp.receives.waiting.pop_back();
  } else {
    qp.receives.waiting.back().buffer.hold(w);
  }
  return 0;
}

/// Posts a chain up to its first bad request, then calls `ring` if any was taken.
/// An injected failure strikes anywhere in the chain.
template <class Queue, class Handle, class Request, class Post, class Ring>
int post_chain(call made, Handle* handle, Request* first, Request** bad, Post post, Ring ring) {
  const world_lock lock;
  world* w = lock.get();
  Queue& queue = *static_cast<Queue*>(handle);
  if (w == nullptr || !check_alive(*w, queue, made.name)) {
    *bad = first;
    return EINVAL;
  }
  w->tick();
  const int injected = w->count(made);
  int error = 0;
  Request* next = first;
  for (; next != nullptr; next = next->next) {
    const bool strike = injected != 0 && (next->next == nullptr || w->one_in(2));
    error = strike ? injected : post(*w, queue, *next);
    if (error != 0) break;
  }
  if (next != first) ring(*w, queue);
  if (error == 0) return 0;
  *bad = next;
  if (!queue.home->profile.irregular_post_errors) return error;
  return next != first && injected == 0 ? 0 : -error;
}

}  // namespace

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
  return post_chain<queue_pair>("ibv_post_send", qp, first, bad, post_one_send,
                                [](world& w, queue_pair& rung) {
                                  ++w.work.doorbells;
                                  if (rung.true_state() == IBV_QPS_ERR) schedule_flush(w, rung);
                                  resume_sending(w, rung);
                                });
}

int post_receive(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** bad) {
  return post_chain<queue_pair>("ibv_post_recv", qp, first, bad, post_own_receive,
                                [](world& w, queue_pair& rung) {
                                  if (rung.true_state() == IBV_QPS_ERR) schedule_flush(w, rung);
                                });
}

// These buffers are not held: a shared queue is never flushed, so its regions may go before it.
int post_shared_receive(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** bad) {
  return post_chain<shared_queue>(
      "ibv_post_srq_recv", srq, first, bad,
      [](world& w, shared_queue& queue, const ibv_recv_wr& wr) {
        return post_one_receive(w, queue, queue.pd, queue.receives, wr);
      },
      [](world&, shared_queue&) {});
}

}  // namespace rdmio::sim
