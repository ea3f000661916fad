#pragma once

#include <vector>

#include "connection/rma/transfer_job.hpp"

namespace rdmio::detail {

class striper;
struct stripe;

/// Some of a striped job's ranges, as a job of its own on one rail.
struct slice final : transfer_job, list_hook<slice>, recycled {
  explicit slice(stripe& of) noexcept;

  result<bool> aim() noexcept override;
  void on_done() noexcept override;
  void on_failed(const error& cause) noexcept override;

  /// Whether a card may be using its memory, or its bytes may land after a later frame.
  bool is_in_the_way() const noexcept { return direct || (slot != 0 && may_land()); }
  bool may_land() const noexcept { return what == transfer_kind::write && (started || framed); }

  stripe& home;
  /// Of a batch.
  std::vector<transfer> own_ranges;
  std::size_t bytes = 0;
  /// Its rail. 0 is the connection's path.
  unsigned slot = 0;
  one_sided* on = nullptr;
};

/// The slices of one job. It owns them.
struct stripe : list_hook<stripe>, recycled {
  /// A smaller job is not worth it. A striped write also costs a round trip after its end.
  /// The sizes of slices follow it. Tests lower it, so that they need not move megabytes.
  static inline std::size_t least_size = std::size_t{1} << 20;

  /// Whether slices of it can go side by side with the same result, and without a high price.
  static bool suits(const transfer_job& job, std::size_t size, bool on_cards);

  stripe(striper& by, transfer_job& job, std::size_t size) noexcept
      : owner(by), whole(job), uncut(size) {}
  stripe(const stripe&) = delete;
  ~stripe();

  /// Puts about `size` more bytes on `waiting`, as one slice. It can throw.
  void cut(std::size_t size);
  /// Drops what no rail has.
  void drop_rest() noexcept;
  /// Whether a cancelled job must still wait.
  bool is_in_the_way() const noexcept;
  /// The job's `local` has changed. No slice is in the way.
  void follow_local() noexcept;
  std::size_t left() const noexcept;

  striper& owner;
  transfer_job& whole;
  std::size_t uncut;
  /// Those that no rail has, those that one has, and writes whose rail the peer has yet to stop.
  list<slice> waiting;
  list<slice> out;
  list<slice> unfenced;
  /// A bit for each slot whose rail cannot serve it.
  unsigned unfit = 0;
  bool has_moved_any = false;
  bool copied = false;
  /// Whether its job has been told that no slice is in the way.
  bool released = false;
  /// Why a slice has failed on the connection's path.
  std::optional<error> failure;
};

}  // namespace rdmio::detail
