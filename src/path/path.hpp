#pragma once

#include <vector>

#include "transport/link.hpp"

namespace rdmio::detail {

class path_events : public link_events {
 public:
  /// `carrier()` is another link, and takes frames.
  virtual void on_path_restored() noexcept = 0;
  /// Frames have been lost for good. The owner must close the path.
  virtual void on_broken(const error& cause) noexcept = 0;

 protected:
  ~path_events() = default;
};

/// A connection's frames in both directions, on a link that can be replaced.
///
/// The bytes of all frames are counted. When a link fails, each end tells the other how many it has
/// got, and the new link starts with the rest. Until that has been written, `carrier()` is the old
/// link, which has no room. Otherwise the owner and the link deal with each other directly.
class path final : private link_events {
 public:
  /// It has the link only after `take_over`, so that the owner can still fail to be made.
  path(link& first, path_events& owner) noexcept : carrier_(&first), owner_(owner) {}
  path(const path&) = delete;
  virtual ~path() = default;
  void take_over(link_ptr first) noexcept;

  link& carrier() const noexcept { return *carrier_; }
  /// The same, or the link that is taking its place.
  link& newest() const noexcept { return next_ ? *next_ : *carrier_; }
  /// Whether it has no link at all.
  bool suspended() const noexcept { return suspended_; }
  /// Whether the frame that is being delivered was written for an earlier link.
  bool input_is_replayed() const noexcept { return delivering_replay_; }
  std::uint64_t written() const noexcept;
  std::uint64_t received() const noexcept;
  /// The peer's `receipt`.
  void confirm(std::uint64_t total) noexcept;
  /// After `on_lost`: whether it is known that no new link would reach the peer.
  bool peer_has_gone() const noexcept;
  duration patience_left() const noexcept { return newest().patience_left(); }
  /// Of all its links.
  connection_stats stats() const noexcept;

  /// As `link::suspend`. The owner may end meanwhile.
  void suspend() noexcept;
  /// While it is suspended: adds flags to the frame that was written at `position`, in case the
  /// peer has yet to get it.
  void flag_frame(std::uint64_t position, std::uint8_t flags) noexcept;
  /// Goes on over `next`, whose peer has got and written so many bytes. The end that has dialled
  /// it speaks first. Fails if those counts cannot be, or bytes are lost.
  result<void> resume(link_ptr next, std::uint64_t peer_received, std::uint64_t peer_written,
                      bool dialled) noexcept;
  /// After `resume`, and whenever the new link has room.
  void on_room() noexcept override;

  /// After this nothing touches a job's bytes or exposed ones.
  void cut(bool orderly) noexcept;
  void close() noexcept;
  /// For the loop's end.
  void release() noexcept;

 private:
  void replay() noexcept;
  bool take_replayed(byte_view bytes) noexcept;
  void bypass_if_replayed() noexcept;

  std::size_t on_input(byte_view bytes, block* holder) noexcept override;
  void on_receipt_due() noexcept override { owner_.on_receipt_due(); }
  void on_lost(error cause) noexcept override { owner_.on_lost(std::move(cause)); }

  link* carrier_;
  path_events& owner_;
  link_ptr owned_;
  /// A new link, until the replay has been written to it.
  link_ptr next_;
  /// Kept while suspended.
  std::shared_ptr<void> old_control_channel_;
  std::unique_ptr<connection_stats> earlier_stats_;

  /// What to add to the newest link's own counts.
  std::uint64_t written_base_ = 0;
  std::uint64_t received_base_ = 0;
  /// From `suspend` until the replay has been written: the last of `backlog_end_` bytes.
  std::vector<std::byte> backlog_;
  std::uint64_t backlog_end_ = 0;
  std::size_t backlog_left_ = 0;
  /// The peer's replay: how much is still to come, and a frame that it has begun.
  std::uint64_t replay_left_ = 0;
  std::vector<std::byte> partial_frame_;
  /// A replay starts at a multiple of 8, so this many of its bytes may have come before.
  std::uint8_t repeated_ = 0;

  bool suspended_ = false;
  bool closed_ = false;
  bool delivering_replay_ = false;
  /// The peer has dialled the newest link, and may yet have given up on it.
  bool awaits_peer_ = false;
};

}  // namespace rdmio::detail
