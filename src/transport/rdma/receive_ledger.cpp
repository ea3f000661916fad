#include "transport/rdma/receive_ledger.hpp"

#include <algorithm>
#include <utility>

#include "base/failure.hpp"

namespace rdmio::detail {

void receive_ledger::take_back(std::uint32_t count) noexcept {
  for (; count > 0; --count) ring_[--tail_ & mask_].reset();
}

block_ptr receive_ledger::complete(std::uint64_t serial) noexcept {
  block_ptr buffer;
  if (serial < head_) [[unlikely]] {
    buffer = complete_overtaken(serial);
  } else {
    for (; head_ != serial; ++head_) overtaken_.push_back({head_, std::move(ring_[head_ & mask_])});
    buffer = std::move(ring_[head_++ & mask_]);
  }
  if (doubted_ + suspected_ > 0) [[unlikely]]
    settle_doubts();
  return buffer;
}

block_ptr receive_ledger::complete_overtaken(std::uint64_t serial) noexcept {
  const auto found = std::ranges::lower_bound(overtaken_, serial, {}, &straggler::serial);
  if (found == overtaken_.end() || found->serial != serial) return nullptr;
  block_ptr buffer = std::move(found->buffer);
  overtaken_.erase(found);
  return buffer;
}

void receive_ledger::doubt(std::uint32_t count) noexcept {
  if (count == 0) return;
  // Joining two only keeps the earlier one open for longer.
  if (!had_memory([&] { doubts_.push_back({tail_, count}); }))
    doubts_.back() = {tail_, doubts_.back().count + count};
  doubted_ += count;
}

void receive_ledger::settle_doubts() noexcept {
  for (; !doubts_.empty() && doubts_.front().end <= head_; doubts_.erase(doubts_.begin())) {
    doubted_ -= doubts_.front().count;
    suspected_ += doubts_.front().count;
  }
  suspected_ = std::min(suspected_, static_cast<std::uint32_t>(overtaken_.size()));
}

void receive_ledger::reclaim_below(std::uint64_t floor) noexcept {
  const auto end = std::ranges::lower_bound(overtaken_, floor, {}, &straggler::serial);
  const auto count = static_cast<std::uint32_t>(end - overtaken_.begin());
  // The rest belong to doubts that are still open, or else the card does not keep to the order of
  // posting, and may yet write to any of them.
  if (count > suspected_ + doubted_) return;
  const std::uint32_t freed = std::min(count, suspected_);
  overtaken_.erase(overtaken_.begin(), overtaken_.begin() + freed);
  suspected_ -= freed;
  reclaimed_ += freed;
}

}  // namespace rdmio::detail
