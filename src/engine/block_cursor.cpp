#include "engine/block_cursor.hpp"

namespace rdmio::detail {

std::vector<std::byte> block_set::join_bits() const {
  std::vector<std::byte> bits((numbers.size() + 7) / 8);
  for (std::size_t i = 1; i < numbers.size(); ++i) {
    if (joins(i)) bits[i / 8] |= std::byte{1} << i % 8;
  }
  return bits;
}

memory_view block_cursor::next(std::size_t limit, std::span<const std::byte> other_joins) {
  if (at_end()) return {};
  const block_set& all = *blocks_;
  const std::size_t block_bytes = all.pool->block_bytes;
  const auto joins_at_both = [&](std::size_t i) {
    return i < all.numbers.size() && all.joins(i) &&
           (other_joins.empty() || (other_joins[i / 8] >> i % 8 & std::byte{1}) != std::byte{});
  };
  std::size_t size = block_bytes - offset_;
  for (std::size_t i = index_ + 1; size < limit && joins_at_both(i); ++i) size += block_bytes;
  size = std::min(size, limit);

  const std::size_t start = static_cast<std::size_t>(all.numbers[index_]) * block_bytes + offset_;
  const memory_view piece = all.pool->regions[region_].view(start, size);
  index_ += (offset_ + size) / block_bytes;
  offset_ = (offset_ + size) % block_bytes;
  if (index_ == all.numbers.size()) {
    index_ = 0;
    ++region_;
  }
  return piece;
}

}  // namespace rdmio::detail
