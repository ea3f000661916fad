// The sending side of the card: it moves requests through the stages of `send_pipeline`.
#include <algorithm>
#include <utility>

#include "sim/completion.hpp"
#include "sim/device.hpp"
#include "sim/device_writes.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

constexpr std::uint64_t socket_buffer_bytes = 256 * 1024;
constexpr std::uint32_t zero_copy_bytes = 4096;
constexpr std::uint8_t endless = 7;

using stage_function = void(world&, queue_pair&);
stage_function fetch, deliver, answer;

template <stage_function* Step, send_pipeline::stage send_pipeline::* Stage>
void schedule(world& w, queue_pair& qp, duration delay) {
  (qp.sends.*Stage).scheduled = true;
  w.after(delay, qp, [&w, &qp] {
    (qp.sends.*Stage).scheduled = false;
    Step(w, qp);
  });
}
constexpr auto schedule_fetch = schedule<fetch, &send_pipeline::fetch>;
constexpr auto schedule_deliver = schedule<deliver, &send_pipeline::deliver>;
constexpr auto schedule_answer = schedule<answer, &send_pipeline::answer>;

bool is_working(const queue_pair& qp) {
  const ibv_qp_state state = qp.true_state();
  return !qp.home->removed && (state == IBV_QPS_RTS || state == IBV_QPS_SQD);
}

bool is_timed(const queue_pair& qp) { return qp.home->profile.timing.has_value(); }

duration transfer_time(const queue_pair& qp, const send_request& request) {
  return wire_time(*qp.home, qp.destination, request.length);
}

bool has_come(const world& w, const std::optional<duration>& due) {
  return due && *due <= w.elapsed();
}

/// The steps alternate between 1.5 and 1.33 times the one before, from 10 us. Code 0 is the
/// longest.
duration rnr_delay(std::uint8_t code) {
  const int step = code == 0 ? 32 : code;
  if (step == 1) return 10us;
  return (step % 2 == 0 ? 20us : 30us) * (1 << (step / 2 - 1));
}

ibv_wc_opcode completion_opcode(const send_request& request) {
  switch (request.opcode) {
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    case IBV_WR_BIND_MW: return IBV_WC_BIND_MW;
    case IBV_WR_LOCAL_INV: return IBV_WC_LOCAL_INV;
    default: return request.is_write() ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
  }
}

bool link_is_up(const queue_pair& qp) {
  return qp.is_loopback() ||
         (qp.home->online() && qp.destination != nullptr && qp.destination->online());
}

/// The queue pair that takes this request's packets, or null if they vanish.
queue_pair* responder_for(world& w, const queue_pair& qp, const send_request& request) {
  auto* peer = w.find<queue_pair>(qp.attributes.dest_qp_num);
  if (!link_is_up(qp) || peer == nullptr || peer->home != qp.destination) return nullptr;
  if (peer->true_state() != IBV_QPS_RTR && !is_working(*peer)) return nullptr;
  if (qp.home->iwarp()) return peer;
  if (const char* fault = path_fault(qp, *peer)) {
    if (request.timeouts == 0) w.violate(rule::path_mismatch, qp, fault);
    return nullptr;
  }
  const std::uint32_t packet = std::min(request.length, bytes_of(qp.attributes.path_mtu));
  return packet <= std::min(qp.home->profile.mtu, peer->home->profile.mtu) ? peer : nullptr;
}

/// Deals with silence. Returns false if the request has now failed. TCP, and a timeout of zero,
/// wait without limit, until something calls `resume_sending`.
template <class Schedule>
bool wait_for_retry(world& w, queue_pair& qp, send_request& request, Schedule schedule_stage) {
  if (qp.home->iwarp() || qp.attributes.timeout == 0) return true;
  if (request.timeouts++ > qp.attributes.retry_cnt) {
    request.status = IBV_WC_RETRY_EXC_ERR;
    return false;
  }
  schedule_stage(w, qp, 4096ns * (std::int64_t{1} << qp.attributes.timeout));
  return true;
}

bool can_fetch(const queue_pair& qp) {
  const send_pipeline& sends = qp.sends;
  if (qp.true_state() != IBV_QPS_RTS || sends.fetch_halted) return false;
  if (sends.fetch.next == sends.requests.size()) return false;
  const send_request& request = sends.requests[sends.fetch.next];
  if (request.status != IBV_WC_SUCCESS) return true;
  if ((request.flags & IBV_SEND_FENCE) != 0 && sends.reads_in_flight > 0) return false;
  if (request.fetches_data()) return sends.reads_in_flight < qp.attributes.max_rd_atomic;
  return is_timed(qp) || sends.bytes_in_socket < socket_buffer_bytes;
}

/// On iWARP a SEND or WRITE is complete once TCP has it, even ahead of an earlier READ.
void hand_to_tcp(world& w, queue_pair& qp, send_request& request) {
  if (!request.buffer.reachable(w, qp)) {
    request.status = IBV_WC_LOC_PROT_ERR;
    return;
  }
  note_read(w, request.buffer.pieces());
  for (const posted_buffer::piece& each : request.buffer.pieces()) {
    request.copied.insert(request.copied.end(), each.data, each.data + each.length);
  }
  qp.sends.bytes_in_socket += request.length;
  complete_send(w, qp, request, IBV_WC_SUCCESS);
  const bool still_read = qp.home->profile.holds_unsignalled_buffers &&
                          (request.flags & IBV_SEND_SIGNALED) == 0 &&
                          request.length >= zero_copy_bytes;
  if (!still_read) request.buffer = {};
}

void start(world& w, queue_pair& qp, send_request& request) {
  if (request.fetches_data()) {
    ++qp.sends.reads_in_flight;
  } else if (request.opcode == IBV_WR_BIND_MW) {
    if (!bind_window(w, qp, request.key, request.binding)) request.status = IBV_WC_MW_BIND_ERR;
  } else if (request.opcode == IBV_WR_LOCAL_INV) {
    if (!invalidate_window(w, qp, request.key)) request.status = IBV_WC_MW_BIND_ERR;
  } else if (qp.home->iwarp()) {
    hand_to_tcp(w, qp, request);
  }
}

void fetch(world& w, queue_pair& qp) {
  while (can_fetch(qp)) {
    send_request& request = qp.sends.requests[qp.sends.fetch.next++];
    if (request.status == IBV_WC_SUCCESS) start(w, qp, request);
    if (request.status != IBV_WC_SUCCESS) qp.sends.fetch_halted = true;
    if (!is_timed(qp) && w.one_in(4)) break;
  }
  resume_sending(w, qp);
}

/// How long the rest of a SEND or WRITE takes after its first packet, unless it is there already.
std::optional<duration> time_for_the_rest(world& w, const queue_pair& qp, const queue_pair& peer,
                                          const send_request& request) {
  if (!is_timed(qp)) {
    if (request.length <= qp.home->profile.mtu && !w.one_in(4)) return std::nullopt;
    return w.card_delay() + transfer_time(qp, request);
  }
  if (request.length == 0 || (request.is_send() && !peer.filling->buffer.valid()) ||
      !is_slow_to_write(
          w, request.is_write() ? request.key : peer.filling->buffer.pieces().front().key))
    return std::nullopt;
  return 2 * transfer_time(qp, request);
}

/// Returns true if the request is to be sent again.
bool handle_missing_receive(world& w, queue_pair& qp, const queue_pair& peer,
                            send_request& request) {
  ++w.work.rnr_events;
  if (request.rnr_retries == 0) {
    w.violate(rule::no_receive, qp, "it sent a message while its peer had no receive posted");
  }
  const std::uint8_t allowed = qp.attributes.rnr_retry;
  if (qp.home->iwarp() || (allowed != endless && request.rnr_retries >= allowed)) return false;
  if (request.rnr_retries < endless) ++request.rnr_retries;
  request.status = IBV_WC_SUCCESS;
  schedule_deliver(w, qp, rnr_delay(peer.attributes.min_rnr_timer));
  return true;
}

/// Returns false while the request has further to go.
bool transmit(world& w, queue_pair& qp, send_request& request, bool at_once) {
  queue_pair* peer = responder_for(w, qp, request);
  if (peer == nullptr) return !wait_for_retry(w, qp, request, schedule_deliver);
  request.timeouts = 0;
  if (!request.begun) {
    request.status = begin_request(w, qp, *peer, request);
    if (request.status == IBV_WC_RNR_RETRY_EXC_ERR) {
      return !handle_missing_receive(w, qp, *peer, request);
    }
    if (request.status != IBV_WC_SUCCESS || !request.carries_data()) return true;
    request.begun = true;
    if (const auto delay = at_once ? std::nullopt : time_for_the_rest(w, qp, *peer, request)) {
      schedule_deliver(w, qp, *delay);
      return false;
    }
  }
  request.status = finish_request(w, qp, *peer, request);
  return true;
}

bool deliver_next(world& w, queue_pair& qp, bool at_once) {
  send_pipeline& sends = qp.sends;
  if (sends.deliver_halted || sends.deliver.next == sends.fetch.next) return false;
  send_request& request = sends.requests[sends.deliver.next];
  const bool travels = request.status == IBV_WC_SUCCESS && !request.is_local();
  if (travels && !transmit(w, qp, request, at_once)) return false;
  if (request.completed) sends.bytes_in_socket -= request.length;
  if (request.status != IBV_WC_SUCCESS) sends.fetch_halted = sends.deliver_halted = true;
  ++sends.deliver.next;
  return true;
}

void deliver(world& w, queue_pair& qp) {
  if (deliver_next(w, qp, false)) resume_sending(w, qp);
}

/// Returns false while the answer is missing.
bool receive_answer(world& w, queue_pair& qp, send_request& request) {
  if (request.status != IBV_WC_SUCCESS || request.is_local() || request.completed) return true;
  if (!request.fetches_data()) {
    return link_is_up(qp) || !wait_for_retry(w, qp, request, schedule_answer);
  }
  queue_pair* peer = responder_for(w, qp, request);
  if (peer == nullptr) return !wait_for_retry(w, qp, request, schedule_answer);
  request.status = serve_request(w, qp, *peer, request);
  --qp.sends.reads_in_flight;
  return true;
}

void answer(world& w, queue_pair& qp) {
  send_pipeline& sends = qp.sends;
  while (sends.deliver.next > 0 && is_working(qp)) {
    send_request& request = sends.requests.front();
    if (!receive_answer(w, qp, request)) return;
    const ibv_wc_status status = request.status;
    if (status != IBV_WC_SUCCESS && request.completed) {
      raise_event(w, qp.context, qp, IBV_EVENT_QP_FATAL);
    }
    complete_send(w, qp, request, status);
    sends.requests.pop_front();
    --sends.fetch.next;
    --sends.deliver.next;
    if (status != IBV_WC_SUCCESS) return fail_queue_pair(w, qp);
    if (sends.deliver.next == 0) break;
    const send_request& next = sends.requests.front();
    if (is_timed(qp) ? !has_come(w, next.answered) : next.fetches_data() || w.one_in(4)) break;
  }
  resume_sending(w, qp);
}

void resume_on_time(world& w, queue_pair& qp) {
  keep_wire_busy(w, qp);
  const send_pipeline& sends = qp.sends;
  const auto until = [&w](duration due) { return std::max(due - w.elapsed(), duration::zero()); };
  if (!sends.deliver.scheduled && !sends.deliver_halted && sends.deliver.next < sends.fetch.next) {
    if (const auto due = sends.requests[sends.deliver.next].arrives)
      schedule_deliver(w, qp, until(*due));
  }
  if (!sends.answer.scheduled && sends.deliver.next > 0) {
    if (const auto due = sends.requests.front().answered) schedule_answer(w, qp, until(*due));
  }
}

}  // namespace

void resume_sending(world& w, queue_pair& qp) {
  if (!is_working(qp)) return;
  const send_pipeline& sends = qp.sends;
  if (!sends.fetch.scheduled && can_fetch(qp)) schedule_fetch(w, qp, w.card_delay());
  if (is_timed(qp)) return resume_on_time(w, qp);
  if (!sends.deliver.scheduled && !sends.deliver_halted && sends.deliver.next < sends.fetch.next) {
    schedule_deliver(w, qp, w.card_delay());
  }
  if (!sends.answer.scheduled && sends.deliver.next > 0) {
    const send_request& oldest = sends.requests.front();
    duration delay = w.card_delay();
    if (oldest.fetches_data()) delay += transfer_time(qp, oldest);
    // A slow answer lets the peer's reply complete first, and a WRITE overtake a READ.
    if (w.one_in(4)) delay += w.up_to(15us);
    schedule_answer(w, qp, delay);
  }
}

void drain_socket(world& w, queue_pair& qp) {
  while (is_working(qp) && deliver_next(w, qp, true)) {
  }
}

void complete_send(world& w, queue_pair& qp, send_request& request, ibv_wc_status status) {
  if (std::exchange(request.completed, true)) return;
  request.buffer.check_unchanged(w, qp, request.wr_id);
  request.buffer.release(w);
  ++qp.sends.unreported_slots;
  if (status == IBV_WC_SUCCESS && (request.flags & IBV_SEND_SIGNALED) == 0) return;

  ibv_wc wc = scrambled_completion(w, request.wr_id, status, qp.number);
  if (status == IBV_WC_SUCCESS) {
    wc.opcode = completion_opcode(request);
    wc.wc_flags = 0;
    if (request.fetches_data()) wc.byte_len = request.length;
  }
  const std::uint32_t slots = std::exchange(qp.sends.unreported_slots, 0);
  add_completion(w, queue_of(qp.send_cq), {.wc = wc, .send_slots = slots}, false);
}

}  // namespace rdmio::sim
