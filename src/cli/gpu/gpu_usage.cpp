#include "cli/gpu/gpu_usage.hpp"

#include <fmt/format.h>

#include <sstream>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::cli {

gpu_usage gpu_usage::of(loop& owner, const connection& peer, const measured_gpu& used) {
  const connection_stats moved = peer.stats();
  const loop_stats held = owner.stats();
  return {.number = used.device->facts().number,
          .speeds = used.speeds,
          .direct_bytes = moved.gpu_direct_bytes,
          .staged_bytes = moved.gpu_staged_bytes,
          .shared_bytes = moved.gpu_shared_bytes,
          .dmabufs = held.process_gpu_dmabufs,
          .peer_memory = held.process_gpu_peer_memory};
}

std::string gpu_usage::encode() const {
  return fmt::format("{} {} {} {} {} {} {} {}", number, speeds.to_gpu, speeds.from_gpu,
                     direct_bytes, staged_bytes, shared_bytes, dmabufs, peer_memory);
}

result<gpu_usage> gpu_usage::decode(std::string_view text) {
  gpu_usage read;
  std::istringstream words{std::string(text)};
  words >> read.number >> read.speeds.to_gpu >> read.speeds.from_gpu >> read.direct_bytes >>
      read.staged_bytes >> read.shared_bytes >> read.dmabufs >> read.peer_memory;
  if (words) return read;
  return detail::failure(errc::protocol, "the server's GPU counters are " + detail::quote(text));
}

std::string_view gpu_usage::way() const noexcept {
  if (shared_bytes > std::max(direct_bytes, staged_bytes)) return "gpu-to-gpu";
  if (staged_bytes > direct_bytes) return "staged";
  // No counter sees what a peer moves with a key, so a registration has to tell.
  if (dmabufs + peer_memory == 0) return "none";
  return dmabufs >= peer_memory ? "dma-buf" : "peer-memory";
}

}  // namespace rdmio::cli
