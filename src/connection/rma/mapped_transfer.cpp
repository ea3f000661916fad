// One-sided operations on a window that this end has mapped.

#include "base/sanitizer.hpp"
#include "connection/connection_core.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

/// More would hold up the loop. Frames take turns with other work.
constexpr std::size_t most_in_place = std::size_t{1} << 20;
/// After so much, other tasks get their turn.
constexpr std::size_t long_copy = std::size_t{4} << 10;

// Each of these returns false too if the window has been cut meanwhile. The owner then refuses the
// operation as it does any other.

bool apply_atomic(const mapped_window& window, std::uint64_t base,
                  transfer_request& asked) noexcept {
  const transfer_order& order = asked.order;
  const std::uint64_t offset = base + order.single.remote_offset;
  if (!fits_within(order.single.remote_offset, 8, order.remote.size()) || offset % 8 != 0)
    return false;
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(window.data() + offset));
  std::uint64_t found = order.operand;
  if (order.what == transfer_kind::fetch_add) {
    found = word.fetch_add(order.operand);
  } else {
    word.compare_exchange_strong(found, order.desired);
  }
  if (window.is_cut()) return false;
  *asked.outcome = found;
  ++asked.connection->counters().atomics;
  return true;
}

template <bool Reads, std::size_t Count>
[[gnu::always_inline]] inline bool copy(const mapped_window& window, std::uint64_t base,
                                        const transfer_request& asked,
                                        std::span<const transfer, Count> ranges) noexcept {
  const memory_part& local = asked.order.local;
  if (local.on_device || (Reads && !local.writable)) return false;
  std::size_t total = 0;
  for (const transfer& each : ranges) {
    total += each.size;
    if (!fits_within(each.remote_offset, each.size, asked.order.remote.size()) ||
        !fits_within(each.local_offset, each.size, local.size) || total > most_in_place)
      return false;
  }
  if (total == 0) return false;
  for (const transfer& each : ranges) {
    std::byte* const here = local.data + each.local_offset;
    std::byte* const there = window.data() + base + each.remote_offset;
    check_usable(here, each.size);
    copy_short(Reads ? here : there, Reads ? there : here, each.size);
  }
  std::atomic_thread_fence(Reads ? std::memory_order_acquire : std::memory_order_seq_cst);
  if (window.is_cut()) return false;
  connection_stats& stats = asked.connection->counters();
  ++(Reads ? stats.reads : stats.writes);
  (Reads ? stats.bytes_read : stats.bytes_written) += total;
  if (total >= long_copy) asked.connection->loop()->give_way();
  return true;
}

template <bool Reads>
[[gnu::noinline]] bool copy_batch(const mapped_window& window, std::uint64_t base,
                                  const transfer_request& asked) noexcept {
  return copy<Reads>(window, base, asked, std::span(asked.ranges));
}

template <bool Reads>
[[gnu::always_inline]] inline bool copy(const mapped_window& window, std::uint64_t base,
                                        const transfer_request& asked) noexcept {
  if (asked.order.batched) return copy_batch<Reads>(window, base, asked);
  return copy<Reads>(window, base, asked, std::span<const transfer, 1>(&asked.order.single, 1));
}

}  // namespace

bool transfer_request::finish_in_place() noexcept {
  one_sided* const parts = connection != nullptr ? connection->unhindered_transfers() : nullptr;
  const peer_window* const target =
      parts != nullptr ? parts->theirs.find_mapped(window_access::id(order.remote)) : nullptr;
  const std::uint64_t base = window_access::offset(order.remote);
  // It must not pass a write that the owner's loop has yet to carry out.
  if (target == nullptr || !parts->requests.idle() || target->mapped.is_cut() ||
      !fits_within(base, order.remote.size(), target->size))
    return false;
  const rights held = target->allowed & order.remote.rights();
  if (order.what == transfer_kind::write)
    return grants(held, rights::write) && copy<false>(target->mapped, base, *this);
  if (order.what == transfer_kind::read)
    return grants(held, rights::read) && copy<true>(target->mapped, base, *this);
  return grants(held, rights::atomic) && apply_atomic(target->mapped, base, *this);
}

}  // namespace rdmio::detail
