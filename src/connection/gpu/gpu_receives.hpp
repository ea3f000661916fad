#pragma once

#include <rdmio/detail/connection_operations.hpp>

#include <map>

#include "connection/gpu/gpu_staging.hpp"
#include "memory/gpu/gpu_gate.hpp"

namespace rdmio::detail {

/// Empty if its memory lies together.
inline std::span<const transfer> runs_of(const receive_request& asking) noexcept {
  if (asking.what != receive_request::kind::into_device || asking.runs == nullptr) return {};
  return *asking.runs;
}

/// For the receives into a GPU's memory, from their start until their copies have ended.
class gpu_receives {
 public:
  explicit gpu_receives(gpu_staging& home) noexcept : home_(home) {}

  result<void> add(receive_request& asking) noexcept;
  /// Whether the GPU's work has ended; and whether no copy of ours is in the way either.
  bool may_start(const receive_request& asking) const noexcept;
  bool may_fill(const receive_request& asking) const noexcept;

  /// Starts to copy what has arrived so far of the message that it is likely to get.
  void follow(const receive_request& asking, block& storage, std::size_t filled) noexcept;
  /// For the few bytes that come with an offer.
  void fill(const receive_request& asking, std::size_t offset, byte_view bytes) noexcept;
  /// Starts to copy its message.
  void give(receive_request& asking, const message& whole) noexcept;

  /// For one that has been served: makes it ready once its bytes have landed.
  void complete(receive_request& asking) noexcept;
  /// Returns whether copies to it may be running.
  bool forget(const receive_request& asking) noexcept;
  /// Goes on with those that have waited. Returns one whose wait for the GPU has failed.
  std::pair<receive_request*, error> review() noexcept;
  /// Ends all that have been served, now.
  void finish_served() noexcept;

  /// The ends of the receiver's queue, while the first receive waits for its GPU's work.
  queue_ends hidden_queue;

 private:
  struct entry : list_hook<entry> {
    receive_request* asking = nullptr;
    gpu_gate gate;
    /// A message that was arriving, and how much of it has been copied.
    block_share followed;
    const std::byte* followed_data = nullptr;
    std::size_t followed_size = 0;
    staged_sink::ticket last_copy = 0;
    bool served = false;
  };

  entry* find(const receive_request& asking) const noexcept;
  staged_sink::ticket place(const receive_request& asking, std::size_t offset,
                            const arrived_bytes& from) noexcept;
  void end_if_landed(entry& own) noexcept;

  gpu_staging& home_;
  std::map<const receive_request*, std::unique_ptr<entry>> entries_;
  /// Oldest first.
  list<entry> in_order_;
};

}  // namespace rdmio::detail
