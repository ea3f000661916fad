#pragma once

#include <rdmio/stats.hpp>

#include <array>

// Every counter, for what goes through all of them.

namespace rdmio::detail {

template <class Stats>
struct stats_field {
  std::uint64_t Stats::* value;
  std::string_view name;
  std::string_view help;
  bool only_grows = true;
};

inline constexpr auto connection_fields = std::to_array<stats_field<connection_stats>>({
    {&connection_stats::messages_sent, "messages_sent", "Messages sent"},
    {&connection_stats::bytes_sent, "bytes_sent", "Bytes of messages sent"},
    {&connection_stats::messages_received, "messages_received", "Messages that arrived whole"},
    {&connection_stats::bytes_received, "bytes_received", "Bytes of messages that arrived whole"},
    {&connection_stats::zero_copy_sends, "zero_copy_sends", "Messages that the peer fetched"},
    {&connection_stats::zero_copy_receives, "zero_copy_receives", "Messages fetched from the peer"},
    {&connection_stats::copy_fallbacks, "copy_fallbacks", "Transfers that had to be copied"},
    {&connection_stats::reads, "reads", "One-sided reads"},
    {&connection_stats::writes, "writes", "One-sided writes"},
    {&connection_stats::atomics, "atomics", "Atomic operations"},
    {&connection_stats::bytes_read, "bytes_read", "Bytes of one-sided reads"},
    {&connection_stats::bytes_written, "bytes_written", "Bytes of one-sided writes"},
    {&connection_stats::gpu_direct_bytes, "gpu_direct_bytes", "GPU bytes that a card moved"},
    {&connection_stats::gpu_staged_bytes, "gpu_staged_bytes", "GPU bytes copied through the host"},
    {&connection_stats::gpu_shared_bytes, "gpu_shared_bytes", "Bytes copied from GPU to GPU"},
    {&connection_stats::window_stalls, "window_stalls", "Waits for the peer's application"},
    {&connection_stats::credit_stalls, "credit_stalls", "Waits for the transport"},
    {&connection_stats::packets_sent, "packets_sent", "SENDs, ring records or socket writes"},
    {&connection_stats::inline_packets, "inline_packets", "SENDs posted inline"},
    {&connection_stats::signalled_packets, "signalled_packets",
     "SENDs that asked for a completion"},
    {&connection_stats::work_requests, "work_requests", "Requests posted to a card's send queue"},
    {&connection_stats::doorbells, "doorbells", "Calls that started a card, a peer or a socket"},
    {&connection_stats::completions, "completions", "Completions from a card"},
    {&connection_stats::errors, "errors", "Refused operations and failed connections"},
    {&connection_stats::failovers, "failovers", "Paths and rails whose work moved to another"},
    {&connection_stats::tcp_fallbacks, "tcp_fallbacks", "Failovers from RDMA to TCP"},
    {&connection_stats::rails, "rails", "Rails that are up", false},
});
static_assert(sizeof(connection_stats) == connection_fields.size() * sizeof(std::uint64_t));

inline constexpr auto loop_fields = std::to_array<stats_field<loop_stats>>({
    {&loop_stats::open_connections, "open_connections", "Connections that are open", false},
    {&loop_stats::connections_opened, "connections_opened", "Connections opened"},
    {&loop_stats::connections_failed, "connections_failed", "Connections that failed"},
    {&loop_stats::connects_failed, "connects_failed", "Calls of connect that failed"},
    {&loop_stats::handshakes_failed, "handshakes_failed", "Clients that did not get through"},
    {&loop_stats::wake_ups, "wake_ups", "Times that the loop slept and was woken"},
    {&loop_stats::pool_bytes, "pool_bytes", "Size of the library's pools", false},
    {&loop_stats::pool_blocks_in_use, "pool_blocks_in_use", "Pooled blocks in use", false},
    {&loop_stats::buffer_bytes, "buffer_bytes", "Size of the pools behind buffers", false},
    {&loop_stats::buffer_bytes_in_use, "buffer_bytes_in_use", "Bytes of allocated buffers", false},
    {&loop_stats::cache_hits, "cache_hits", "Pins found in the registration cache"},
    {&loop_stats::cache_misses, "cache_misses", "Pins not found in the registration cache"},
    {&loop_stats::cache_bytes, "cache_bytes", "Bytes in the registration cache", false},
    {&loop_stats::process_pinned_bytes, "process_pinned_bytes", "Bytes that registrations pin",
     false},
    {&loop_stats::process_registrations, "process_registrations",
     "Registrations of buffers, pinned memory and windows", false},
    {&loop_stats::process_gpu_dmabufs, "process_gpu_dmabufs",
     "Registrations of GPU memory as dma-bufs", false},
    {&loop_stats::process_gpu_peer_memory, "process_gpu_peer_memory",
     "Registrations of GPU memory through the peer-memory module", false},
});
static_assert(sizeof(loop_stats) ==
              sizeof(connection_stats) + loop_fields.size() * sizeof(std::uint64_t));

inline void add_to(connection_stats& total, const connection_stats& more) noexcept {
  for (const auto& field : connection_fields) total.*field.value += more.*field.value;
}

}  // namespace rdmio::detail
