#pragma once

#include <rdmio/detail/language.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rdmio {

/// Counters of one connection since it opened.
struct connection_stats {
  std::uint64_t messages_sent = 0;
  std::uint64_t bytes_sent = 0;
  /// What has arrived whole, whether or not it has been received yet.
  std::uint64_t messages_received = 0;
  std::uint64_t bytes_received = 0;
  /// Messages that the peer fetched from here, and that this end fetched from the peer.
  std::uint64_t zero_copy_sends = 0;
  std::uint64_t zero_copy_receives = 0;
  /// Messages, reads and writes that should have needed no copy and were copied, mostly because a
  /// registration was refused.
  std::uint64_t copy_fallbacks = 0;
  /// One-sided operations that this end has completed. A batch is one.
  std::uint64_t reads = 0;
  std::uint64_t writes = 0;
  std::uint64_t atomics = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// Bytes of this end's GPU memory, by their way: straight through a card, copied through host
  /// memory, and copied from GPU to GPU. The first leaves out what a peer moves with a key.
  std::uint64_t gpu_direct_bytes = 0;
  std::uint64_t gpu_staged_bytes = 0;
  std::uint64_t gpu_shared_bytes = 0;
  /// Times that sending waited for the peer's application to receive.
  std::uint64_t window_stalls = 0;
  /// Times that sending waited for the transport: credits, queue slots, ring or socket space.
  std::uint64_t credit_stalls = 0;
  /// What was handed to the transport: SEND work requests, ring records or socket writes.
  std::uint64_t packets_sent = 0;
  /// RDMA: the packets that were posted inline, and those that asked for a completion.
  std::uint64_t inline_packets = 0;
  std::uint64_t signalled_packets = 0;
  /// RDMA: packets, READs, WRITEs, atomics, and requests that open or close a window.
  std::uint64_t work_requests = 0;
  /// Calls that started the card, woke an shm peer or wrote to the socket.
  std::uint64_t doorbells = 0;
  /// RDMA: completions of all kinds.
  std::uint64_t completions = 0;
  /// Operations that were refused for their arguments, and the failure that ended the connection.
  std::uint64_t errors = 0;
  /// Times that a path or a rail failed or was stopped, and another took over its work.
  std::uint64_t failovers = 0;
  /// Those of them after which `auto://` went on over TCP.
  std::uint64_t tcp_fallbacks = 0;
  /// How many rails are up now, the one for small messages included.
  std::uint64_t rails = 0;
};

/// A pair of cards, or on TCP of interfaces, that a connection has used.
struct rail_stats {
  /// This end's RDMA device. Empty on shm and TCP.
  std::string device;
  /// Without ports.
  std::string local_host;
  std::string peer_host;
  bool up = false;
  /// Its share of the transfers that were striped, by either end and in either direction.
  std::uint64_t bytes = 0;
};

/// Counters of one loop since it was made, and what it holds now.
struct loop_stats {
  /// The sum over all of its connections, those that have ended included.
  connection_stats traffic;
  std::uint64_t open_connections = 0;
  std::uint64_t connections_opened = 0;
  /// Those that ended neither in good order nor by this end's `abort`.
  std::uint64_t connections_failed = 0;
  /// Calls of `connect` that failed, and clients of its listeners that did not get through.
  std::uint64_t connects_failed = 0;
  std::uint64_t handshakes_failed = 0;
  /// Times that it went to sleep and was woken. Under another event loop: each first `poll` after
  /// an `arm` that returned true.
  std::uint64_t wake_ups = 0;

  /// The library's own pools: their size, and the blocks that connections and messages hold.
  std::uint64_t pool_bytes = 0;
  std::uint64_t pool_blocks_in_use = 0;
  /// The pools behind `buffer`s: their size, and how much is allocated.
  std::uint64_t buffer_bytes = 0;
  std::uint64_t buffer_bytes_in_use = 0;
  /// The registration cache.
  std::uint64_t cache_hits = 0;
  std::uint64_t cache_misses = 0;
  std::uint64_t cache_bytes = 0;

  /// For the whole process: the bytes that pools, pinned memory and windows have registered, and
  /// the registrations of buffers, pinned memory and windows.
  std::uint64_t process_pinned_bytes = 0;
  std::uint64_t process_registrations = 0;
  /// Those of them that are of GPU memory, as dma-bufs and through the peer-memory module.
  std::uint64_t process_gpu_dmabufs = 0;
  std::uint64_t process_gpu_peer_memory = 0;
};

/// Counters of one RPC method, for the calls that have ended.
struct method_stats {
  /// The longest time of each bucket but the last, in microseconds.
  static constexpr std::array<std::int64_t, 19> bounds{
      10,     25,     50,      100,     250,     500,       1'000,     2'500,     5'000,     10'000,
      25'000, 50'000, 100'000, 250'000, 500'000, 1'000'000, 2'500'000, 5'000'000, 10'000'000};

  std::string name;
  std::uint64_t calls = 0;
  /// Those that failed or were cancelled.
  std::uint64_t errors = 0;
  /// From a call's arrival until its answer has left: how many took how long, and the sum. The
  /// arrival is the loop's last reading of its clock, which may be some microseconds early.
  std::array<std::uint64_t, bounds.size() + 1> latencies{};
  std::chrono::nanoseconds total_latency{};
};

/// Collects counters, and writes them in Prometheus' text format. A loop's are named `rdmio_FIELD`
/// and a connection's `rdmio_connection_FIELD`, with `_total` behind those that only grow.
class prometheus_text {
 public:
  /// Names and values. A value may be any bytes, and goes through `printable`. A name that is
  /// repeated, or that Prometheus does not allow, throws `std::invalid_argument`.
  using labels = std::vector<std::pair<std::string, std::string>>;

  /// Give each loop and each connection labels that tell it from the others.
  prometheus_text& add(const loop_stats& counted, const labels& about = {});
  prometheus_text& add(const connection_stats& counted, const labels& about = {});
  /// These are named `rdmio_rail_bytes_total` and `rdmio_rail_up`, and get the labels `rail`,
  /// `device`, `local_host` and `peer_host`.
  prometheus_text& add(std::span<const rail_stats> counted, const labels& about = {});
  /// These are named `rdmio_rpc_calls_total`, `rdmio_rpc_errors_total` and
  /// `rdmio_rpc_latency_seconds`, and get the label `method`.
  prometheus_text& add(std::span<const method_stats> counted, const labels& about = {});

  std::string str() const;

 private:
  /// The lines of each metric, by its name.
  std::map<std::string, std::string> metrics_;
};

}  // namespace rdmio
