#include "connection/gpu/staged_source.hpp"

#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t most_staged_for_reader = std::size_t{4} << 20;
constexpr std::size_t most_read_ahead = std::size_t{8} << 20;
/// Slots are few, and a shorter chunk is soon copied through the host.
constexpr std::size_t least_for_slot = std::size_t{32} << 10;

}  // namespace

staged_source::staged_source(gpu_staging& home, gpu& device, std::vector<byte_view> ranges,
                             bool for_gpu)
    : home_(home), gpu_(device), for_gpu_(for_gpu), ranges_(std::move(ranges)) {
  std::erase_if(ranges_, [](byte_view each) { return each.empty(); });
  home_.ahead.waiting_.push_back(*this);
  home_.ahead.pump();
}

staged_source::~staged_source() {
  while (!chunks_.empty()) drop_first();
}

void read_ahead::pump() noexcept {
  while (!waiting_.empty() && bytes_ < most_read_ahead) {
    staged_source& first = waiting_.front();
    const std::size_t size = first.has_more() ? first.add_chunk() : 0;
    if (size == 0) {
      first.unlink();
    } else {
      bytes_ += first.chunks_.back().ahead = size;
    }
  }
}

void staged_source::top_up() noexcept {
  unlink();
  while (has_more() && staged_ < most_staged_for_reader && add_chunk() > 0) {
  }
}

std::size_t staged_source::add_chunk() noexcept {
  if (home_.failure()) return 0;
  const auto added = or_out_of_memory([this] { return order_copies(chunks_.emplace_back()); });
  if (!added) home_.fail(added.error());
  return added ? chunks_.back().bytes.size() : 0;
}

result<void> staged_source::order_copies(chunk& added) {
  constexpr std::size_t most = slot_reference::slot_size;
  std::vector<gpu_copy> copies;
  std::size_t size = 0;
  for (bool may_join = true; may_join && has_more() && copies.size() < range_list::most;) {
    byte_view& range = ranges_[next_];
    may_join = range.size() <= range_list::longest;
    if (size > 0 && (!may_join || size + range.size() > most)) break;
    const std::size_t taken = std::min(range.size(), most);
    copies.push_back({nullptr, range.data(), taken});
    size += taken;
    range = range.subspan(taken);
    if (range.empty()) ++next_;
  }
  if (for_gpu_ && size >= least_for_slot) added.slot = home_.ring.take_slot(gpu_);
  auto step = added.slot ? result<void>() : assign(added.storage, home_.copier.take_staging(size));
  if (step) step = assign(added.order, home_.order_copies(gpu_, home_.waker()));
  if (!step) return step;
  if (added.storage) home_.copier.keep(*added.order, *added.storage);
  std::byte* to = added.slot ? home_.ring.own_slot(*added.order, *added.slot) : added.storage->data;
  added.bytes = {to, size};
  for (gpu_copy& each : copies) each.to = std::exchange(to, to + each.size);
  added.order->copies = std::move(copies);
  staged_ += size;
  // The turn may be long, since it frames the chunks before this one.
  if (size == most) home_.copier.flush_turn();
  return {};
}

bool staged_source::has_arrived(const chunk& asked) noexcept {
  if (home_.failure() || !asked.order->is_done()) return false;
  if (!asked.order->outcome) home_.fail(asked.order->outcome.error());
  return asked.order->outcome.has_value();
}

byte_view staged_source::ready() noexcept {
  top_up();
  return !chunks_.empty() && has_arrived(chunks_.front()) ? chunks_.front().bytes : byte_view();
}

std::optional<slot_reference> staged_source::slot() const noexcept {
  const chunk& first = chunks_.front();
  if (!first.slot) return std::nullopt;
  return slot_reference{*first.slot, static_cast<std::uint32_t>(first.bytes.size())};
}

bool staged_source::has_ready(std::size_t size) noexcept {
  top_up();
  for (auto next = chunks_.begin(); next != chunks_.end() && size > 0; ++next) {
    if (!has_arrived(*next)) return false;
    size -= std::min(size, next->bytes.size());
  }
  return !home_.failure();
}

void staged_source::consume(std::size_t size) noexcept {
  chunk& first = chunks_.front();
  connection_stats& stats = home_.context.counters();
  (first.slot ? stats.gpu_shared_bytes : stats.gpu_staged_bytes) += size;
  if (first.slot) home_.ring.note_sent(*first.slot);
  first.bytes = first.bytes.subspan(size);
  staged_ -= size;
  if (first.bytes.empty()) drop_first();
}

void staged_source::drop_first() noexcept {
  const chunk& first = chunks_.front();
  if (first.slot) home_.ring.drop(*first.slot);
  home_.ahead.bytes_ -= first.ahead;
  if (first.ahead > 0 && !home_.ahead.waiting_.empty()) home_.wake();
  chunks_.pop_front();
}

}  // namespace rdmio::detail
