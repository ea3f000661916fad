#include "sim/completion.hpp"

#include <algorithm>

#include "sim/device.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

constexpr std::size_t entry_bytes = 64;

completion_channel& channel_of(ibv_comp_channel* channel) {
  return *static_cast<completion_channel*>(channel);
}

// A queue pair that was reset starts from zero, and may leave completions behind.
void free_up(std::uint32_t& used, std::uint32_t slots) { used -= std::min(used, slots); }

void free_slots(world& w, const completion& entry) {
  if (auto* qp = w.find<queue_pair>(entry.wc.qp_num)) {
    free_up(qp->send_slots_used, entry.send_slots);
    if (entry.receive_queue == qp->number) return free_up(qp->receives.slots_used, 1);
  }
  if (auto* shared = w.find<shared_queue>(entry.receive_queue)) {
    free_up(shared->receives.slots_used, 1);
  }
}

void overrun(world& w, completion_queue& queue) {
  queue.overrun = true;
  w.violate(rule::completion_queue_overrun, queue,
            "all " + std::to_string(queue.cqe) + " entries were waiting to be polled");
  raise_event(w, queue.context, queue, IBV_EVENT_CQ_ERR);
  for (queue_pair* qp : w.all<queue_pair>()) {
    if (qp->send_cq != &queue && qp->recv_cq != &queue) continue;
    raise_event(w, qp->context, *qp, IBV_EVENT_QP_FATAL);
    fail_queue_pair(w, *qp);
  }
}

int set_size(world& w, completion_queue& queue, int size) {
  if (size < 1 || static_cast<std::uint32_t>(size) > queue.home->profile.max_completions ||
      static_cast<std::size_t>(size) < queue.entries.size()) {
    return EINVAL;
  }
  if (const int error = w.lock_memory(queue, size * entry_bytes)) return error;
  queue.cqe = size;
  return 0;
}

}  // namespace

ibv_wc scrambled_completion(world& w, std::uint64_t wr_id, ibv_wc_status status,
                            std::uint32_t qp_num) {
  // Plausible opcodes mislead better than impossible ones.
  constexpr std::array opcodes = {IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_RECV};
  const std::uint64_t noise = w.random();
  ibv_wc wc{};
  wc.wr_id = wr_id;
  wc.status = status;
  wc.qp_num = qp_num;
  wc.opcode = opcodes[noise % opcodes.size()];
  wc.vendor_err = status;
  wc.byte_len = static_cast<std::uint32_t>(noise >> 32);
  wc.imm_data = static_cast<std::uint32_t>(noise >> 24);
  wc.src_qp = static_cast<std::uint32_t>(noise >> 16);
  wc.wc_flags = static_cast<std::uint8_t>(noise >> 8);
  wc.pkey_index = wc.slid = static_cast<std::uint16_t>(noise >> 4);
  wc.sl = wc.dlid_path_bits = static_cast<std::uint8_t>(noise >> 2);
  return wc;
}

void add_completion(world& w, completion_queue& queue, const completion& entry, bool solicited) {
  using enum completion_queue::arming;
  if (queue.overrun) return;
  if (queue.entries.size() == static_cast<std::size_t>(queue.cqe)) return overrun(w, queue);
  queue.entries.push_back(entry);
  w.announce();

  const bool urgent = solicited || entry.wc.status != IBV_WC_SUCCESS;
  if (queue.armed == none || (queue.armed != any && !urgent)) return;
  queue.armed = none;
  if (queue.channel == nullptr) return;
  channel_of(queue.channel).events.push_back(&queue);
  w.set_ready(channel_of(queue.channel).ready, true);
}

void purge_completions(world& w, completion_queue& queue, std::uint32_t qp_num) {
  std::erase_if(queue.entries, [&](const completion& entry) {
    if (entry.wc.qp_num == qp_num) free_slots(w, entry);
    return entry.wc.qp_num == qp_num;
  });
}

int poll_completions(ibv_cq* cq, int capacity, ibv_wc* completions) {
  int count = 0;
  const int error =
      enter<completion_queue>("ibv_poll_cq", cq, [&](world& w, completion_queue& queue) {
        if (queue.overrun) return EOVERFLOW;
        for (; count < capacity && !queue.entries.empty(); queue.entries.pop_front()) {
          completions[count++] = queue.entries.front().wc;
          free_slots(w, queue.entries.front());
        }
        return 0;
      });
  return error != 0 ? -error : count;
}

int arm_completions(ibv_cq* cq, int solicited_only) {
  using enum completion_queue::arming;
  return enter<completion_queue>("ibv_req_notify_cq", cq, [&](world& w, completion_queue& queue) {
    // Often the card gets well ahead just before the arming takes hold.
    if (!queue.home->profile.timing && w.one_in(3)) w.run_for(w.up_to(10us));
    queue.armed = solicited_only != 0 && queue.armed != any ? solicited_events : any;
    return 0;
  });
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  ibv_comp_channel* created = nullptr;
  const int error =
      command<device_context>("ibv_create_comp_channel", context, [&](world& w, object& opened) {
        auto& channel = w.create<completion_channel>(opened.home);
        channel.context = context;
        channel.fd = channel.ready.fd();
        if (channel.fd < 0) {
          w.retire(channel);
          return EMFILE;
        }
        ++opened.users;
        created = &channel;
        return 0;
      });
  return null_on(error, created);
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy<completion_channel>("ibv_destroy_comp_channel", channel,
                                     [](world&, completion_channel& destroyed) {
                                       destroyed.ready.close();
                                       --context_of(destroyed.context).users;
                                     });
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  ibv_cq* created = nullptr;
  const int error =
      command<device_context>("ibv_create_cq", context, [&](world& w, object& opened) {
        if (comp_vector < 0 || comp_vector >= context->num_comp_vectors) return EINVAL;
        if (channel != nullptr && (!check_alive(w, channel_of(channel), "ibv_create_cq") ||
                                   channel->context != context)) {
          return EINVAL;
        }
        auto& queue = w.create<completion_queue>(opened.home);
        if (const int refusal = set_size(w, queue, cqe)) {
          w.retire(queue);
          return refusal;
        }
        queue.context = context;
        queue.channel = channel;
        queue.cq_context = cq_context;
        ++opened.users;
        if (channel != nullptr) channel->refcnt = ++channel_of(channel).users;
        created = &queue;
        return 0;
      });
  return null_on(error, created);
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return command<completion_queue>("ibv_resize_cq", cq, [&](world& w, completion_queue& queue) {
    return queue.home->iwarp() ? EOPNOTSUPP : set_size(w, queue, cqe);
  });
}

int ibv_destroy_cq(ibv_cq* cq) {
  return destroy<completion_queue>("ibv_destroy_cq", cq, [](world& w, completion_queue& queue) {
    if (queue.unacknowledged_notices != 0) {
      w.violate(rule::unacknowledged_events, queue,
                "ibv_destroy_cq would wait for ever: events fetched minus events acknowledged is " +
                    std::to_string(queue.unacknowledged_notices));
    }
    forget_events(w, queue.context, queue);
    --context_of(queue.context).users;
    queue.entries.clear();
    if (queue.channel == nullptr) return;
    completion_channel& channel = channel_of(queue.channel);
    channel.refcnt = --channel.users;
    std::erase(channel.events, &queue);
    w.set_ready(channel.ready, !channel.events.empty());
  });
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  return minus_one_on(enter<completion_channel>(
      "ibv_get_cq_event", channel, [&](world& w, completion_channel& source) {
        if (source.events.empty() && source.home->removed) return EIO;
        if (const int error = await_event(w, source, source.ready, source.events)) return error;
        completion_queue& queue = *source.events.front();
        source.events.pop_front();
        w.set_ready(source.ready, !source.events.empty());
        ++queue.unacknowledged_notices;
        *cq = &queue;
        *cq_context = queue.cq_context;
        return 0;
      }));
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const world_lock lock;
  if (lock.get() != nullptr && check_alive(*lock.get(), queue_of(cq), "ibv_ack_cq_events")) {
    queue_of(cq).unacknowledged_notices -= nevents;
  }
}
