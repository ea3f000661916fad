#include "sim/buffer.hpp"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "sim/memory.hpp"

namespace rdmio::sim {
namespace {

// Larger pieces are sampled, and tested for being unmapped, which costs a system call.
constexpr std::size_t large_piece = 64 * 1024;
constexpr std::size_t sample_size = 32;

std::uint64_t mix(std::uint64_t sum, const std::byte* data, std::size_t length) {
  return sum * 31 + std::hash<std::string_view>()({reinterpret_cast<const char*>(data), length});
}

/// Walks through a list of pieces as if it were one range.
class cursor {
 public:
  cursor(std::span<const posted_buffer::piece> pieces, std::uint64_t offset)
      : piece_(pieces.data()), offset_(offset) {}

  /// The contiguous bytes from here on. There must be some.
  std::span<std::byte> run() {
    while (offset_ >= piece_->length) offset_ -= (piece_++)->length;
    return {piece_->data + offset_, piece_->length - offset_};
  }
  void skip(std::uint64_t count) { offset_ += count; }

 private:
  const posted_buffer::piece* piece_;
  std::uint64_t offset_;
};

}  // namespace

posted_buffer::posted_buffer(world& w, const object& user, const ibv_pd* pd,
                             std::span<const ibv_sge> entries, unsigned access, watch watched)
    : watched_(watched) {
  for (const ibv_sge& entry : entries) {
    if (entry.length == 0) continue;
    length_ += entry.length;
    if (std::byte* data = local_bytes(w, user, pd, entry, access)) {
      pieces_.push_back({data, entry.length, entry.lkey});
    } else {
      valid_ = false;
    }
  }
  // The card itself may yet change them.
  if (!w.device_writes.empty()) watched_ = watch::nothing;
  if (watched_ != watch::nothing && reachable(w, user)) fingerprint_ = fingerprint();
}

void posted_buffer::hold(world& w) {
  held_ = true;
  count_uses(w, 1);
}

void posted_buffer::release(world& w) {
  if (std::exchange(held_, false)) count_uses(w, -1);
}

void posted_buffer::count_uses(world& w, int change) const {
  for (const piece& each : pieces_) {
    if (auto* region = w.find<memory_region>(number_in(each.key))) region->posted += change;
  }
}

bool posted_buffer::reachable(world& w, const object& user) {
  for (const piece& each : pieces_) {
    if (!valid_) break;
    if (w.find<memory_region>(number_in(each.key)) == nullptr) {
      valid_ = false;
      // For a held buffer, the deregistration itself was reported.
      if (!held_) w.violate(rule::region_in_use, user, "a posted buffer was deregistered");
    } else if (each.length > large_piece && !is_mapped(each.data, each.length)) {
      valid_ = false;
      w.violate(rule::buffer_changed, user, "a posted buffer was unmapped");
    }
  }
  return valid_;
}

void posted_buffer::check_unchanged(world& w, const object& user, std::uint64_t wr_id) {
  if (watched_ == watch::nothing || !reachable(w, user) || fingerprint() == fingerprint_) return;
  w.violate(rule::buffer_changed, user,
            std::string(watched_ == watch::contents ? "the send" : "the receive") +
                " buffer of request " + std::to_string(wr_id) + " changed while the card owned it");
  stop_watching();
}

std::uint64_t posted_buffer::fingerprint() const {
  std::uint64_t sum = 0;
  for (const piece& each : pieces_) {
    const bool contents = watched_ == watch::contents;
    if (each.length <= (contents ? large_piece : 2 * sample_size)) {
      sum = mix(sum, each.data, each.length);
      continue;
    }
    const std::size_t last = each.length - sample_size;
    const std::size_t gaps = contents ? 256 : 1;
    for (std::size_t sample = 0; sample <= gaps; ++sample) {
      sum = mix(sum, each.data + last * sample / gaps, sample_size);
    }
  }
  return sum;
}

void copy_pieces(std::span<const posted_buffer::piece> to,
                 std::span<const posted_buffer::piece> from, std::uint64_t offset,
                 std::uint64_t count) {
  cursor target(to, offset);
  cursor source(from, offset);
  while (count > 0) {
    const auto room = target.run();
    const auto bytes = source.run();
    const auto step = std::min<std::uint64_t>({count, room.size(), bytes.size()});
    std::memmove(room.data(), bytes.data(), step);
    target.skip(step);
    source.skip(step);
    count -= step;
  }
}

}  // namespace rdmio::sim
