#pragma once

#include <optional>

#include "connection/eager/sender.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class staged_source;
struct one_sided;
struct peer_window;
struct stripe;

/// A one-sided operation from its start to its end, by the direct path or by frames.
struct transfer_job : direct_job, list_hook<transfer_job> {
  /// How the pieces of an unfinished write have gone. One `to_gpu` went by frames, and lands only
  /// when it is answered. An abandoned one has failed since: later frames follow it, or else may
  /// pass.
  enum class open_write : std::uint8_t {
    none,
    by_card,
    as_bulk,
    by_frames,
    to_gpu,
    abandoned,
    in_slices,
    abandoned_unordered
  };

  transfer_job() noexcept;
  transfer_job(const transfer_job&) = delete;
  virtual ~transfer_job();

  /// Sets `direct`, and prepares that path. False while it must wait.
  virtual result<bool> aim() noexcept = 0;
  /// It has got its `failure`, and frames will not touch its memory any more.
  virtual void on_cut_short() noexcept {}
  /// After that, for a striped job that had slices in its way: it has none any more.
  virtual void on_released() noexcept {}
  /// For a piece of an offer: whether its key is for this path.
  virtual bool keys_work() const noexcept { return false; }
  /// The card has been stopped with some of it. Returns why it must not be repeated, if so.
  virtual std::optional<error> on_interrupted() noexcept { return std::nullopt; }
  /// The connection has ended. The job is on no list.
  virtual void on_failed(const error& /*cause*/) noexcept {}

  void set_range(const transfer& only) noexcept {
    single = only;
    ranges = all_ranges = {&single, 1};
  }

  /// As if none of it had left.
  void rewind() noexcept {
    ranges = all_ranges;
    offset = in_flight = 0;
    started = issued = card_has_touched = false;
  }

  void forget_aim() noexcept;

  // The ways to `aim`.
  /// Whether it is to go in slices. It has `size` bytes.
  bool aim_at_rails(connection_context& context, std::size_t size) noexcept;
  result<bool> aim_at_window(connection_context& context) noexcept;
  result<bool> aim_at_offer(connection_context& context, bool key_works) noexcept;
  /// Readies the direct path that `direct` and `bulk` name. False while it must wait for that.
  result<bool> prepare_path(connection_context& context) noexcept;

  /// For a write from a GPU that frames will carry: starts to copy its bytes out.
  void stage(connection_context& context) noexcept;
  /// Whether the peer's loop copies what it writes to a GPU.
  bool writes_to_gpu() const noexcept;
  bool may_land_late() const noexcept { return (framed || is_striping()) && writes_to_gpu(); }

  /// Whether its slices have begun.
  bool is_striping() const noexcept { return striped && started; }
  bool is_ordered_write() const noexcept {
    return what == transfer_kind::write && !independent && !is_slice;
  }
  /// Whether a frame that is written behind all of a write takes effect after it.
  bool is_ordered_with_frames() const noexcept { return !bulk && !remote_on_device && !striped; }
  bool has_ended() const noexcept { return issued && in_flight == 0; }

  transfer single;
  std::span<const transfer> all_ranges;
  /// What frames call the target, and where the ranges' offsets count from in it.
  std::uint64_t id = 0;
  std::uint64_t base = 0;
  bool of_offer = false;
  /// For such a piece: all its reads are lists, so that its ranges may be moved while they wait.
  bool scatters = false;
  bool independent = false;
  bool is_slice = false;
  /// Null for a piece of an offer.
  peer_window* target = nullptr;
  /// Whether it should go as bulk data if its window has no key.
  bool worth_bulk = false;
  /// Whether its memory is wanted back.
  bool withdrawn = false;
  /// Set while it goes in slices.
  std::unique_ptr<stripe> striped;

  /// The rest of its bytes. With this it keeps to frames.
  std::unique_ptr<staged_source> staged;
  /// The copies of a read, in its connection's `staged_sink`.
  std::uint64_t last_copy = 0;
  /// What it has written to a GPU since it last asked for an answer.
  std::size_t unasked = 0;

  bool aimed = false;
  /// Whether the rest of it takes the direct path, and whether any of it has.
  bool direct = false;
  bool card_has_touched = false;
  /// Whether frames cannot take over when the direct path refuses it.
  bool card_only = false;
  /// Whether any of it has left as frames. Those survive the loss of a path.
  bool framed = false;
  /// Whether the card has just been stopped with some of it, and how often that has happened.
  bool interrupted = false;
  std::uint8_t interruptions = 0;

  /// Whether its request had an unfinished write when it started, and whether its frames say so.
  bool follows_own_write = false;
  bool flagged = false;
  open_write counted = open_write::none;
  /// For a write that a card has been given: the peer has all of it if it has got the frame that
  /// was written next, at this position.
  std::optional<std::uint64_t> issued_at;
  std::optional<sent_notice> notice;
  /// Set once it is known that it will not succeed.
  std::optional<error> failure;

  /// Keeps later messages from passing a write, which may yet fail or have to be repeated.
  request barrier{nullptr, request::kind::barrier};
  /// Names its request, and is listed for as long as the barrier is.
  request_tie tie;
};

}  // namespace rdmio::detail
