#include "transport/rdma/completion_poller.hpp"

#include <bit>

#include "transport/rdma/rdma_link.hpp"

namespace rdmio::detail {

void completion_poller::reserve_slot() {
  if (!free_slots_.empty()) return;
  const std::size_t room = std::bit_ceil(places_.size() + 1);
  places_.reserve(room);
  direct_.reserve(room);
  vacated_.reserve(room);
  free_slots_.reserve(room);
  free_slots_.push_back(static_cast<std::uint32_t>(places_.size()));
  places_.emplace_back();
  direct_.emplace_back();
}

std::uint32_t completion_poller::add_handler(completion_handler& handler, std::uint32_t entries,
                                             rdma_link* direct) noexcept {
  const std::uint32_t taken = free_slots_.back();
  free_slots_.pop_back();
  places_[taken] = {&handler, entries};
  direct_[taken] = direct;
  unreserved_ -= entries;
  ++occupied_;
  heat();
  return taken;
}

void completion_poller::vacate(std::uint32_t cq_slot) noexcept {
  places_[cq_slot].handler = direct_[cq_slot] = nullptr;
  vacated_.push_back(cq_slot);
  --occupied_;
  heat();
}

void completion_poller::free_vacated() noexcept {
  for (const std::uint32_t cq_slot : vacated_) {
    unreserved_ += places_[cq_slot].entries;
    free_slots_.push_back(cq_slot);
  }
  vacated_.clear();
}

[[gnu::always_inline]] inline bool completion_poller::deliver_plain(
    const ibv_wc& done) const noexcept {
  rdma_link* const link = direct_[work_id::decode(done.wr_id).cq_slot];
  return link != nullptr && link->take_plain_packet(done);
}

[[gnu::noinline]] void completion_poller::deliver_slowly(const ibv_wc& done) const noexcept {
  const auto id = work_id::decode(done.wr_id);
  if (rdma_link* const link = direct_[id.cq_slot]) {
    link->on_completion(id, done);
  } else if (completion_handler* const other = places_[id.cq_slot].handler) {
    other->on_completion(id, done);
  }
}

inline int completion_poller::fill_batch() noexcept {
  return ibv_poll_cq(queue_.native(), batch_size, batch_.data());
}

[[gnu::noinline]] bool completion_poller::take_batch(int count) noexcept {
  if (count > 0) [[likely]] {
    for (const ibv_wc& done : std::span(batch_).first(count)) {
      if (!deliver_plain(done)) deliver_slowly(done);
    }
    return true;
  }
  count == 0 ? free_vacated() : fail(poll_failure(count));
  return false;
}

bool completion_poller::poll() noexcept {
  const int count = fill_batch();
  if (count != 1) [[unlikely]]
    return (count != 0 || !vacated_.empty()) && take_batch(count);
  if (!deliver_plain(batch_.front())) [[unlikely]]
    return take_batch(1);
  return true;
}

/// Also once the device has gone: the peer has forgotten what that has acknowledged.
void completion_poller::drain() noexcept {
  // Busy neighbours might never let it run empty.
  for (std::size_t seen = 0; seen < queue_.capacity();) {
    const int count = fill_batch();
    if (!take_batch(count)) return;
    seen += count;
  }
}

void completion_poller::arm() noexcept {
  if (broken_ || std::exchange(armed_, true)) return;
  if (const auto armed = queue_.arm(); !armed) fail(armed.error());
}

void completion_poller::fired() noexcept {
  armed_ = false;
  heat();
}

/// A broken queue stays off the loop's list, so that `poll` need not ask.
void completion_poller::heat() noexcept {
  if (!broken_) loop_.heat(*this);
}

void completion_poller::fail(const error& cause) noexcept {
  broken_ = true;
  unlink();
  for (const place& taken : places_) {
    if (taken.handler != nullptr) taken.handler->fail(cause);
  }
}

}  // namespace rdmio::detail
