#pragma once

#include <deque>

#include "base/failure.hpp"
#include "connection/rma/range_cursor.hpp"
#include "memory/gpu/gpu_copier.hpp"
#include "wire/gpu_codec.hpp"

namespace rdmio::detail {

class gpu_staging;

/// Bytes that have arrived for a GPU, and where they lie.
struct arrived_bytes {
  byte_view bytes;
  /// If set, they stay in it. Otherwise they are copied at once, unless they are in a slot.
  shared_block* holder = nullptr;
  std::optional<std::uint32_t> slot = std::nullopt;
};

/// Copies what arrives to its GPUs, in order and in batches. A failure ends the connection.
class staged_sink {
 public:
  /// Names all that has been added up to some point. 0 is nothing.
  using ticket = std::uint64_t;

  explicit staged_sink(gpu_staging& home) noexcept : home_(home) {}

  /// `device` may be null for bytes in a slot.
  ticket add(gpu* device, std::byte* to, const arrived_bytes& from) noexcept {
    const transfer all{0, 0, from.bytes.size()};
    local_cursor place{{&all, 1}};
    return scatter(device, to, place, from);
  }
  template <auto Offset>
  ticket scatter(gpu* device, std::byte* base, range_cursor<Offset>& places,
                 const arrived_bytes& from) noexcept;

  /// Whether its copies have ended; and whether they have, and none at all has failed.
  bool has_ended(ticket asked) const noexcept { return asked + batches_.size() <= last_; }
  bool has_landed(ticket asked) const noexcept;
  /// Notes the batches that have ended, and has the connection go on.
  void collect() noexcept;

 private:
  struct batch {
    order_ptr order;
    gpu* device;
    std::size_t size = 0;
    std::uint32_t slots = 0;
  };

  /// Has the last batch keep the bytes, and returns where they are now.
  result<const std::byte*> take_in(gpu* device, const arrived_bytes& from);
  ticket end_adding(const result<void>& added) noexcept;

  gpu_staging& home_;
  std::deque<batch> batches_;
  ticket last_ = 0;
  /// The staging block that is being filled.
  block_ptr block_;
  std::span<std::byte> room_;
};

template <auto Offset>
staged_sink::ticket staged_sink::scatter(gpu* device, std::byte* base, range_cursor<Offset>& places,
                                         const arrived_bytes& from) noexcept {
  if (from.bytes.empty()) return 0;
  return end_adding(or_out_of_memory([&]() -> result<void> {
    const auto source = take_in(device, from);
    if (!source) return failure(source.error());
    std::vector<gpu_copy>& copies = batches_.back().order->copies;
    // So that the cursor does not stop half way.
    copies.reserve(std::bit_ceil(copies.size() + places.ranges.size()));
    places.template walk<true>(base, from.bytes.size(),
                               [&](std::size_t place, std::size_t done, std::size_t size) {
                                 if (size > 0)
                                   copies.push_back({base + place, *source + done, size});
                               });
    return {};
  }));
}

}  // namespace rdmio::detail
