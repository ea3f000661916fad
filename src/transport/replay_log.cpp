#include "transport/replay_log.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t chunk_size = std::size_t{16} << 10;
/// More than any socket's buffers hold, so only a peer that sends no receipts loses by it.
constexpr std::size_t most_kept = std::size_t{256} << 20;

}  // namespace

void replay_log::add(byte_view bytes) noexcept {
  if (end_ - start_ > most_kept) confirm(end_ - most_kept);
  while (!bytes.empty()) {
    const std::size_t filled = (end_ - start_) % chunk_size;
    if (filled == 0) {
      block_ptr next = pool_.take(chunk_size);
      if (!next || !had_memory([&] { chunks_.push_back(std::move(next)); })) {
        chunks_.clear();
        start_ = end_ += bytes.size();
        return;
      }
    }
    const std::size_t size = std::min(bytes.size(), chunk_size - filled);
    copy_bytes(chunks_.back()->data + filled, bytes.first(size));
    bytes = bytes.subspan(size);
    end_ += size;
  }
}

void replay_log::confirm(std::uint64_t total) noexcept {
  // A replay starts at a multiple of 8.
  total = std::min(total, end_) & ~std::uint64_t{7};
  const std::uint64_t whole = total > start_ ? (total - start_) / chunk_size : 0;
  chunks_.erase(chunks_.begin(), chunks_.begin() + static_cast<std::ptrdiff_t>(whole));
  start_ += whole * chunk_size;
}

std::vector<std::byte> replay_log::unconfirmed() const {
  std::vector<std::byte> all;
  for (const block_ptr& each : chunks_) {
    const std::size_t size = std::min<std::uint64_t>(chunk_size, end_ - start_ - all.size());
    all.insert(all.end(), each->data, each->data + size);
  }
  return all;
}

}  // namespace rdmio::detail
