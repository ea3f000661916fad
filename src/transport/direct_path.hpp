#pragma once

#include <rdmio/detail/scheduler.hpp>
#include <rdmio/memory.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "memory/gpu/pci_distance.hpp"
#include "memory/registrar.hpp"
#include "transport/mapped_window.hpp"
#include "wire/transfer_codec.hpp"

namespace rdmio::detail {

/// Bytes that the peer can reach without a copy at this end. Destroying it cuts access; that must
/// not happen while it is `busy`, except after `direct_path::cut`.
class exposure {
 public:
  virtual ~exposure() = default;

  /// Whether the card is still opening or closing it, or moving its bytes as bulk data. A frame may
  /// name it meanwhile.
  bool busy() const noexcept { return requests > 0; }
  /// Whether destroying it also ends a transfer that is under way. If not, only `cut` does.
  virtual bool ends_at_once() const noexcept { return true; }
  /// Begins to cut access, in a way that is cheaper than destruction. It is cut once not `busy`.
  virtual void close() noexcept {}
  /// Its bytes will be freed with it.
  virtual void discard() noexcept {}

  remote_place place;
  /// Set in place of `place` if the peer gets no key, and must ask for the bytes as bulk data.
  std::optional<std::uint32_t> local_key;
  /// Binds, invalidations and pieces of bulk data that are queued or in flight.
  int requests = 0;
  /// Called when it stops being busy. It may destroy this.
  continuation settled;
};

/// What a peer's request names. `data` is null if that is not offered to it.
struct exposed_bytes {
  std::byte* data = nullptr;
  exposure* on_card = nullptr;
  gpu* device = nullptr;
  /// Those of a whole message that lies in several places of a GPU.
  std::span<const transfer> runs = {};
};

/// A one-sided operation as a path carries it out.
struct direct_job {
  /// All of it has been issued, and has completed.
  virtual void on_done() noexcept = 0;

  /// The peer has taken back the bytes of a read, which must start again with frames.
  virtual void on_recalled() noexcept {}

  /// Takes the next piece, of at most `most` bytes. Its size is 0 when none is left.
  transfer next_piece(std::size_t most) noexcept {
    if (exhausted()) return {};
    const transfer& whole = ranges.front();
    const transfer piece{whole.local_offset + offset, whole.remote_offset + offset,
                         std::min(whole.size - offset, most)};
    offset += piece.size;
    return piece;
  }

  bool exhausted() noexcept {
    for (; !ranges.empty() && ranges.front().size == offset; offset = 0) ranges = ranges.subspan(1);
    return ranges.empty();
  }

  bool is_atomic() const noexcept { return what >= transfer_kind::fetch_add; }
  bool writes_to_device() const noexcept {
    return what == transfer_kind::write ? remote_on_device : local.on_device;
  }

  /// Counts down a piece.
  void piece_done() noexcept {
    if (--in_flight == 0 && issued) on_done();
  }

  transfer_kind what = transfer_kind::read;
  memory_part local;
  /// From the first to the last byte of `local` that a range names.
  memory_part touched;
  remote_place remote;
  bool remote_on_device = false;
  /// For a piece of an offered message, the number of its offer.
  std::uint64_t offer = 0;
  /// What is left, and how far into the first of those it has got.
  std::span<const transfer> ranges;
  std::size_t offset = 0;
  std::uint64_t operand = 0;
  std::uint64_t desired = 0;
  std::uint64_t found = 0;

  /// Whether any piece has left, and whether the last has.
  bool started = false;
  bool issued = false;
  std::size_t in_flight = 0;

  /// Whether it travels as bulk data, for which the path only finds the local key.
  bool bulk = false;

  // For the path.
  registration_ptr registration;
  registration_tries tries;
  std::uint32_t local_key = 0;
  transfer last_piece;
  /// Whether it is registered a run of bytes at a time, and which of `local` the key is for then.
  bool piecewise = false;
  std::size_t keyed_start = 0;
  std::size_t keyed_end = SIZE_MAX;

 protected:
  ~direct_job() = default;
};

/// A link's way to the peer's memory that needs no frames: a card, or a mapping.
///
/// When a call says "not now", or fails with `errc::would_block` while memory is being registered,
/// `link_events::on_room` or `on_lost` follows.
class direct_path {
 public:
  /// Whether it serves windows, and not only large messages.
  virtual bool is_card() const noexcept = 0;
  virtual bool has_atomics() const noexcept { return false; }
  /// Whether those are atomic with the processor's.
  virtual bool has_global_atomics() const noexcept { return false; }
  /// Memory that is worth allocating for this link in particular, or null.
  virtual buffer_pool* own_pool() noexcept { return nullptr; }

  /// Whether the peer could fetch a message from here.
  virtual bool can_lend(const memory_part& bytes) const noexcept = 0;
  /// How many `expose` calls `may_expose` can ever allow at once.
  virtual std::size_t most_exposures() const noexcept = 0;
  /// Whether that many `expose` calls may follow, or "not now".
  virtual bool may_expose(std::size_t count) noexcept = 0;
  /// First the part that can be refused, which leaves nothing to undo: for a message, or a window.
  virtual result<std::unique_ptr<exposure>> prepare_message(const memory_part& bytes) noexcept = 0;
  /// It is `errc::unsupported` if the loop must serve the window with copies.
  virtual result<std::unique_ptr<exposure>> prepare_window(const memory_part& /*bytes*/,
                                                           rights /*allowed*/,
                                                           registration_tries& /*tries*/) noexcept {
    return failure(errc::unsupported);
  }
  /// Fills `into` with pages that the peer can map as window `id`. Null if it cannot.
  virtual std::unique_ptr<exposure> prepare_shared(std::uint64_t /*id*/, std::size_t /*size*/,
                                                   pages& /*into*/) noexcept {
    return nullptr;
  }
  virtual void expose(exposure& /*prepared*/) noexcept {}
  /// Those of the peer, or none.
  virtual mapped_window take_shared(std::uint64_t /*id*/) noexcept { return {}; }

  /// The file of a `gpu_ring`: false if it cannot be passed now; the peer's, or none.
  virtual bool pass_gpu_file(const descriptor& /*file*/) noexcept { return false; }
  virtual descriptor take_gpu_file() noexcept { return {}; }
  /// Of its card.
  virtual pci_distance distance_to(const gpu& /*device*/) noexcept { return pci_distance::further; }

  /// Whether `recall` works, whatever the peer is doing.
  virtual bool can_recall() const noexcept { return false; }
  /// From now on the peer uses nothing that it fetches of this offer, and asks with frames instead.
  virtual void recall(std::uint64_t /*offer*/) noexcept {}

  /// Fails if the job cannot take this path at all.
  virtual result<void> prepare(direct_job& job) noexcept = 0;
  /// Issues what it can. True if that was all of it, else "not now". It completes nothing, and
  /// fails if it cannot register the rest.
  virtual result<bool> issue(direct_job& job) noexcept = 0;

  /// The connection has ended. After this nothing touches a job's bytes or exposed ones.
  virtual void cut(bool orderly) noexcept = 0;

 protected:
  ~direct_path() = default;
};

}  // namespace rdmio::detail
