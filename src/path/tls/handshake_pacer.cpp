#include "path/tls/handshake_pacer.hpp"

namespace rdmio::detail {

void handshake_pacer::request(client& asking) noexcept {
  if (!asking.linked()) waiting_.push_back(asking);
  if (!timer_.running()) run_due();
}

void handshake_pacer::run_due() noexcept {
  // Under a simulated clock a step takes no time, and all are due.
  for (time_point now = loop_.now(); !waiting_.empty() && now >= rests_until_;) {
    waiting_.pop_front().take_step();
    const time_point began = std::exchange(now, loop_.now());
    rests_until_ = now + (now - began);
  }
  if (!waiting_.empty())
    timer_.start(loop_, rests_until_, continuation::to<&handshake_pacer::run_due>(this));
}

}  // namespace rdmio::detail
