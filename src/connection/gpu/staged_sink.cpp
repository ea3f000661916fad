#include "connection/gpu/staged_sink.hpp"

#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t sink_batch_size = std::size_t{512} << 10;

}  // namespace

result<const std::byte*> staged_sink::take_in(gpu* device, const arrived_bytes& from) {
  if (from.slot) device = &home_.ring.device();
  const std::size_t size = from.bytes.size();
  const bool stays = from.slot || from.holder != nullptr;
  if (!stays && room_.size() < size) {
    const std::size_t wanted = std::max(size, sink_batch_size);
    if (const auto taken = assign(block_, home_.copier.take_staging(wanted)); !taken)
      return failure(taken.error());
    room_ = {block_->data, wanted};
  }
  if (batches_.empty() || batches_.back().order->has_left || batches_.back().device != device) {
    auto added = home_.order_copies(*device, continuation::to<&staged_sink::collect>(this));
    if (!added) return failure(added.error());
    (*added)->into_gpu = true;
    batches_.push_back({std::move(*added), device});
    ++last_;
  }
  batch& open = batches_.back();
  connection_stats& stats = home_.context.counters();
  (from.slot ? stats.gpu_shared_bytes : stats.gpu_staged_bytes) += size;
  open.size += size;
  if (from.slot) {
    open.slots |= 1U << *from.slot;
    open.order->kept_pages = home_.ring.peer_pages();
    return from.bytes.data();
  }
  home_.copier.keep(*open.order, stays ? *from.holder : *block_);
  if (stays) return from.bytes.data();
  copy_bytes(room_.data(), from.bytes);
  return std::exchange(room_, room_.subspan(size)).data();
}

staged_sink::ticket staged_sink::end_adding(const result<void>& added) noexcept {
  if (!added) home_.fail(added.error());
  if (added && batches_.back().size >= sink_batch_size) home_.copier.flush_turn();
  return last_;
}

bool staged_sink::has_landed(ticket asked) const noexcept {
  return has_ended(asked) && !home_.failure();
}

void staged_sink::collect() noexcept {
  for (; !batches_.empty() && batches_.front().order->is_done(); batches_.pop_front()) {
    const batch& ended = batches_.front();
    if (!ended.order->outcome) home_.fail(ended.order->outcome.error());
    home_.ring.release(ended.slots);
  }
  if (!batches_.empty()) return;
  room_ = {};
  block_.reset();
}

}  // namespace rdmio::detail
