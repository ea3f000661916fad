// With `profile::late_writes`: the WRITEs that were on their way when their queue pair stopped.
#include <algorithm>

#include "sim/device.hpp"
#include "sim/device_writes.hpp"
#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

/// How long a link that is down may hold them.
constexpr duration longest_hold = 5s;

struct late_write {
  std::uint32_t key;
  std::uint64_t address;
  std::vector<std::byte> bytes;
};

struct late_packets {
  const card* from;
  std::uint32_t responder;
  duration lost_at;
  std::vector<late_write> writes;
};

void arrive(world& w, late_packets held) {
  const auto* const to = w.find<queue_pair>(held.responder);
  if (to == nullptr || to->true_state() != IBV_QPS_RTS || to->home->removed) return;
  if (held.from->cut || !to->home->online()) {
    const duration pause =
        w.up_to(std::max<duration>(1ms, (w.elapsed() + longest_hold - held.lost_at) / 4));
    if (w.elapsed() < held.lost_at) w.after(pause, [&w, held] { arrive(w, held); });
    return;
  }
  for (late_write& each : held.writes) {
    const auto size = static_cast<std::uint32_t>(each.bytes.size());
    const posted_buffer::piece source{each.bytes.data(), size, 0};
    const posted_buffer::piece target{
        remote_bytes(w, *to, each.key, each.address, size, IBV_ACCESS_REMOTE_WRITE), size,
        each.key};
    if (target.data == nullptr) return;
    move_bytes(w, {&target, 1}, {&source, 1}, 0, size);
  }
}

}  // namespace

void leave_late_writes(world& w, queue_pair& qp) {
  send_pipeline& sends = qp.sends;
  if (!qp.home->profile.late_writes || qp.true_state() != IBV_QPS_RTS || sends.deliver_halted ||
      qp.is_loopback())
    return;
  late_packets held{qp.home, qp.attributes.dest_qp_num, w.elapsed() + longest_hold, {}};
  for (std::size_t index = sends.deliver.next; index < sends.fetch.next; ++index) {
    send_request& request = sends.requests[index];
    if (request.is_local()) continue;
    // Nothing passes a packet that is lost.
    if (request.opcode != IBV_WR_RDMA_WRITE || request.status != IBV_WC_SUCCESS ||
        (request.copied.empty() && !request.buffer.reachable(w, qp)))
      break;
    late_write& copy =
        held.writes.emplace_back(late_write{request.key, request.remote_address, request.copied});
    for (const posted_buffer::piece& each : request.buffer.pieces()) {
      if (request.copied.empty())
        copy.bytes.insert(copy.bytes.end(), each.data, each.data + each.length);
    }
  }
  if (!held.writes.empty())
    w.after(w.up_to(w.one_in(2) ? 50us : 2ms), [&w, held] { arrive(w, held); });
}

}  // namespace rdmio::sim
