// The wire under `profile::timing`. A card sends one burst at a time, and the requests and the
// READ responses of all its queue pairs take turns. Headers and acknowledgements take no room.
#include <algorithm>

#include "sim/queue_pair.hpp"

namespace rdmio::sim {
namespace {

constexpr std::uint32_t burst_bytes = 16 * 1024;

/// After the last burst of a request or of its response, it is known when that arrives.
void send_burst(world& w, queue_pair& qp, send_request& request, bool is_response) {
  card& from = is_response && qp.destination != nullptr ? *qp.destination : *qp.home;
  const std::uint32_t bytes = request.fetches_data() == is_response ? request.length : 0;
  const std::uint32_t burst = std::min(burst_bytes, bytes - request.bytes_on_wire);
  const bool slow = is_response && burst > 0 && request.buffer.valid() &&
                    is_slow_to_write(w, request.buffer.pieces().front().key);
  duration& free_at = w.wire_free_at[&from];
  free_at = std::max(free_at, w.elapsed()) +
            wire_time(*qp.home, qp.destination, std::uint64_t{burst} * (slow ? 2 : 1));
  request.bytes_on_wire += burst;
  if (request.bytes_on_wire == bytes) {
    (is_response ? request.answered : request.arrives) = free_at + qp.home->profile.timing->latency;
    request.bytes_on_wire = 0;
  }
  bool& busy = is_response ? qp.sends.responding : qp.sends.sending;
  busy = true;
  w.after(free_at - w.elapsed(), qp, [&w, &qp, &busy] {
    busy = false;
    resume_sending(w, qp);
  });
}

}  // namespace

duration wire_time(const card& from, const card* to, std::uint64_t bytes) {
  const std::uint32_t gigabits = std::min(from.profile.gigabits_per_second,
                                          (to != nullptr ? *to : from).profile.gigabits_per_second);
  return duration((bytes * 8 + gigabits - 1) / gigabits);
}

bool is_slow_to_write(world& w, std::uint32_t key) {
  const memory_region* const region = region_behind(w, key);
  return region != nullptr && (region->access & IBV_ACCESS_RELAXED_ORDERING) == 0 &&
         region->home->profile.timing.value_or(timing{}).needs_relaxed_ordering;
}

void keep_wire_busy(world& w, queue_pair& qp) {
  send_pipeline& sends = qp.sends;
  for (std::size_t index = 0; index < sends.fetch.next; ++index) {
    send_request& request = sends.requests[index];
    if (request.is_local()) request.arrives = request.answered = duration::zero();
    if (!request.arrives && !sends.sending) send_burst(w, qp, request, false);
    if (request.answered || index >= sends.deliver.next) continue;
    if (!request.fetches_data()) {
      request.answered = w.elapsed() + qp.home->profile.timing->latency;
    } else if (!sends.responding) {
      send_burst(w, qp, request, true);
    }
  }
}

}  // namespace rdmio::sim
