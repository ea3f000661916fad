#pragma once

#include <rdmio/clock.hpp>

#include <cstdint>
#include <optional>

namespace rdmio::sim {

enum class link_type { roce, infiniband, iwarp };

/// What a card does with a request that is posted to a failed queue pair.
enum class late_post { flushed, refused, lost };

/// What is wrong with the memory windows that a card advertises.
enum class window_defect { none, absent, bind_fails };

/// A fault of one card, which it does not report.
enum class defect {
  none,
  corrupts_sends,   ///< flips a bit in each SEND of 4 KiB or more that it receives
  corrupts_writes,  ///< the same in each WRITE that it serves
  corrupts_reads,   ///< and in each READ
};

/// Replaces the random delays, so that a program's speed can be estimated.
struct timing {
  /// One way, between two cards.
  duration latency = std::chrono::nanoseconds(2500);
  /// Each verbs call, and each reading of the clock.
  duration call = std::chrono::nanoseconds(50);
  duration registration = std::chrono::microseconds(30);
  duration registration_per_page = std::chrono::nanoseconds(100);
  /// Whether writes to memory without relaxed ordering reach only half the speed, as on AMD hosts.
  bool needs_relaxed_ordering = false;
};

/// The limits and habits of one kind of card. The defaults are those of `connectx()`.
struct profile {
  /// iWARP also means: no retry for a missing receive, the connecting side sends first, a send
  /// completes before it arrives, and a READ takes one remotely writable buffer and no fence.
  link_type link = link_type::roce;
  std::uint32_t mtu = 1024;  ///< 256, 512, 1024, 2048 or 4096
  std::uint32_t max_message_size = 1U << 30;
  std::uint32_t max_queue_depth = 32768;       ///< as advertised
  std::uint32_t attainable_send_depth = 8192;  ///< a deeper send queue cannot be created
  std::uint32_t max_completions = (1U << 22) - 1;
  std::uint32_t max_sge = 30;
  std::uint32_t max_inline = 828;
  std::uint8_t max_reads = 16;  ///< outstanding READs and atomics, in each direction

  bool immediates = true;
  bool atomics = true;
  bool memory_windows = true;
  /// If not, a window's key opens all of its region, as on Soft-RoCE.
  bool enforces_window_bounds = true;
  bool shared_receive_queues = true;
  bool dma_buf = true;
  bool empty_requests = true;  ///< takes a request with no scatter-gather entry

  late_post after_error = late_post::flushed;
  bool purges_on_destroy = true;     ///< destroying a queue pair removes its unpolled completions
  bool reports_last_receive = true;  ///< raises IBV_EVENT_QP_LAST_WQE_REACHED
  /// Whether a failed queue pair completes the shared receive that it was filling.
  bool flushes_half_filled_receive = true;
  bool big_endian_atomics = false;
  /// Posts return a negative errno, or zero with `bad_wr` set if part of the chain was taken.
  bool irregular_post_errors = false;
  /// On iWARP, an unsignalled payload of 4 KiB or more is still read after later completions.
  bool holds_unsignalled_buffers = false;
  /// Its atomics are atomic with the processor's too, and it says so.
  bool global_atomics = false;
  sim::window_defect window_defect = window_defect::none;
  /// It takes any inline size, and then treats an inline request as any other.
  bool ignores_inline = false;
  /// If not 0, a post fails when one scatter-gather entry has more inline bytes.
  std::uint32_t inline_per_entry = 0;
  sim::defect defect = defect::none;

  std::uint32_t gigabits_per_second = 100;  ///< 10, 25, 40, 50, 100, 200 or 400
  std::optional<sim::timing> timing = std::nullopt;
  /// WRITEs that are on their way when their queue pair stops still land, unless the peer's has
  /// stopped too by then.
  bool late_writes = false;
  /// The host has a peer-memory module, so ibv_reg_mr takes the addresses of attached GPUs.
  bool peer_memory = false;

  static profile connectx();
  /// A virtual function, whose memory windows cannot be bound.
  static profile connectx_vf();
  static profile broadcom();
  static profile e810_roce();
  static profile e810_iwarp();
  static profile mana();
  static profile iwarp();
  static profile minimal();
};

}  // namespace rdmio::sim
