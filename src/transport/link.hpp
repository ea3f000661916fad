#pragma once

#include <rdmio/detail/link_cursor.hpp>
#include <rdmio/options.hpp>
#include <rdmio/stats.hpp>

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "base/url.hpp"
#include "loop/loop_core.hpp"
#include "memory/block.hpp"
#include "wire/frame.hpp"

namespace rdmio::detail {

class bulk_path;
class direct_path;

/// What a link tells its owner. It is called from the loop, never from inside a call to the link.
/// The owner may close the link from here, but not destroy it.
class link_events {
 public:
  /// Frames have arrived. Returns how many bytes were used: all but an unfinished last frame, which
  /// a link that can cut frames offers again with what follows. Messages may keep a share of
  /// `holder`, which holds the bytes; if it is null they are copied.
  virtual std::size_t on_input(byte_view bytes, block* holder) noexcept = 0;

  /// The fast path for input that may be one small message. If it says false, it has done nothing.
  /// `bytes` may claim any size, as long as the 8 bytes at its start can be read.
  virtual bool on_lone_message(byte_view bytes) noexcept;

  /// Where the next bytes of input would be copied to, so that a link can put them there itself.
  virtual std::span<std::byte> input_sink() noexcept { return {}; }
  virtual void on_sink_filled(std::size_t /*size*/) noexcept {}

  /// There may be room again, after `make_room` or `send_directly` failed.
  virtual void on_room() noexcept = 0;
  /// The link has taken much input since the last `receipt`, or needs a frame to probe its peer.
  virtual void on_receipt_due() noexcept {}
  /// The last call, after all input that had arrived.
  virtual void on_lost(error cause) noexcept = 0;

 protected:
  ~link_events() = default;
};

struct link_description {
  transport_info transport;
  std::string local_address;
  std::string peer_address;
  /// Of both, on RDMA and TCP.
  url_scheme scheme = url_scheme::automatic;
  /// Of the RDMA device.
  std::uint8_t port = 0;
};

/// What a link's wire can carry.
struct link_capabilities {
  /// What a wire without our handshake has agreed in its own. Its link takes `hello`, `welcome` and
  /// `rejection` as the owner's decisions, and sends none of them.
  struct agreed_terms {
    std::size_t max_message_size;
    /// In place of the peer's.
    std::size_t window;
  };

  /// For errors that say what it lacks.
  const char* wire_name = "this wire";
  bool greetings = true;
  bool empty_messages = true;
  bool half_close = true;
  bool one_sided = true;
  /// Whether a small message can pass a large one.
  bool passing = true;
  /// Whether it can keep what it has sent until that has arrived, so that another can take over.
  bool replay = false;
  /// Whether it carries any bytes, and not only frames.
  bool byte_stream = false;
  std::optional<agreed_terms> agreed = std::nullopt;

  error lacking(std::string_view what) const noexcept {
    return worded(errc::unsupported, [&] { return std::string(wire_name) + ' ' += what; });
  }
};

/// What a stopped link leaves for the one that takes its place.
struct link_remains {
  /// The last bytes of frames that were written, as far as they may not have arrived.
  std::vector<std::byte> unconfirmed;
  /// Its end would tell the peer that the connection is over.
  std::shared_ptr<void> control_channel;
};

/// A reliable, ordered carrier of frames: the one interface that each transport implements.
///
/// Frames are written straight into the transport's memory: check `room()`, write at `cursor()`,
/// then `commit`. That takes no virtual call except for the first frame of a turn, which leaves at
/// once; the rest leave when the room runs out or the turn ends.
class link : public link_cursor, private flusher {
 public:
  /// Every link can make this much room in one piece.
  static constexpr std::size_t assured_room = 2048;

  struct disposer {
    void operator()(link* finished) const noexcept { finished->dispose(); }
  };

  link(const link&) = delete;
  ~link() override = default;

  void hand_to(link_events& events) noexcept { events_ = &events; }

  /// Tries for `wanted` bytes of room, and may give fewer, but not fewer than `assured_room` then.
  /// If it fails, `on_room` or `on_lost` follows.
  bool reserve(std::size_t wanted) noexcept { return room() >= wanted || make_room(wanted); }

  /// Adds a frame that need not leave before the next.
  void append(std::size_t size) noexcept {
    cursor_ += size;
    flush_later();
  }

  /// Sends what has been written, now.
  void push() noexcept {
    transmit();
    flush_later();
  }

  /// Has it end its turn after all links that wait for that now.
  void flush_last() noexcept {
    flusher::unlink();
    flush_later();
  }

  /// Contiguous bytes from this size up are better sent with `send_directly`.
  std::size_t direct_threshold() const noexcept { return direct_threshold_; }
  static constexpr std::size_t max_direct_size = std::size_t{1} << 20;
  /// Sends a fragment frame from the caller's memory, and is done with that on return.
  /// If it fails, it has taken nothing, and `on_room` or `on_lost` follows.
  virtual bool send_directly(byte_view /*fragment*/, std::uint8_t /*flags*/) noexcept {
    return false;
  }

  /// Null if everything must travel as frames.
  direct_path* direct() const noexcept { return direct_; }
  /// Null unless it has been opened for bulk data.
  virtual bulk_path* bulk() noexcept { return nullptr; }

  /// Stops all events and ends the connection. What has been written still reaches the peer if the
  /// transport can manage that without the owner's help.
  void close() noexcept;

  // The next eleven are for links that can `replay`.

  /// Call it before anything is written that a later link may have to repeat.
  virtual void keep_for_replay() noexcept {}
  /// The peer has taken so many of the `bytes_written`.
  virtual void confirm(std::uint64_t /*bytes*/) noexcept {}
  /// Another route could take over, so a port that goes down need not be waited for.
  virtual void set_has_alternatives(bool has) noexcept { has_alternatives_ = has; }
  /// Whether the peer's card or kernel has owed an answer since the last call, and given none. If
  /// the owner is `waiting` for the peer, the link sees to it that one is owed.
  virtual bool is_silent(bool /*waiting*/) noexcept { return false; }

  /// Stops the card, delivers the input that has arrived, and closes without telling the peer.
  /// Nothing touches a job's bytes or exposed ones afterwards. Never call it inside a link's event.
  virtual link_remains suspend() noexcept { return {}; }
  /// Of frames, since the link was made.
  virtual std::uint64_t bytes_written() const noexcept { return 0; }
  virtual std::uint64_t bytes_received() const noexcept { return 0; }
  /// For a byte stream on which frames begin now, behind `received` other bytes: makes both counts
  /// multiples of 8, as they are between frames.
  virtual void align_counts(std::uint64_t /*received*/) noexcept {}
  /// After a loss: whether it is known that the peer has gone, and not just this link.
  virtual bool peer_has_gone() const noexcept { return true; }
  /// How much longer the link would have waited for a sign of the peer.
  virtual duration patience_left() const noexcept { return {}; }
  /// Whether the peer's card has answered since the last call. Asks it again.
  virtual bool probe_peer() noexcept { return false; }

  loop_core& loop() const noexcept { return loop_; }
  const link_description& description() const noexcept { return description_; }
  const link_capabilities& can() const noexcept { return capabilities_; }
  /// Only the transport's own counters are set.
  virtual connection_stats stats() const noexcept { return stats_; }

 protected:
  link(loop_core& loop, link_events& events, link_description description, bool packing) noexcept;

  virtual bool make_room(std::size_t wanted) noexcept = 0;
  /// Hands over all that has been written. It may be nothing.
  virtual void transmit() noexcept = 0;
  /// The same for the first frame of a turn. A link that has nothing to do at the turn's end can
  /// save that.
  void send_first() noexcept override;
  virtual void end_turn() noexcept { transmit(); }
  /// Delivers the input that arrived before the link was lost.
  virtual void drain_input() noexcept = 0;
  virtual void disconnect() noexcept = 0;
  virtual void dispose() noexcept;

  /// Stops output, and has the loop tell the owner. Only the first cause counts.
  void lose(error cause) noexcept;
  /// Only the first half of that. False if output has been stopped before.
  bool stop_output() noexcept;
  bool usable() const noexcept { return usable_; }
  bool has_alternatives() const noexcept { return has_alternatives_; }
  /// The cursor, or where it was when the link was lost.
  std::byte* last_cursor() const noexcept { return usable_ ? cursor_ : cursor_at_loss_; }
  bool packing() const noexcept { return packing_; }
  bool closed() const noexcept { return events_ == nullptr; }
  link_events& events() const noexcept { return *events_; }
  void flush_later() noexcept { loop_.flush_later(*this); }

  std::size_t direct_threshold_ = std::numeric_limits<std::size_t>::max();
  direct_path* direct_ = nullptr;
  connection_stats stats_;
  link_description description_;
  link_capabilities capabilities_;

 private:
  friend link_cursor;

  void flush_turn() noexcept final;
  void report_loss() noexcept;

  bool packing_;
  bool usable_ = true;
  bool has_alternatives_ = false;
  std::byte* cursor_at_loss_ = nullptr;
  loop_core& loop_;
  link_events* events_;
  operation_node loss_report_;
  std::optional<error> loss_;
};

/// How much payload a frame at the cursor can have. The link has room for one.
inline std::size_t payload_room(const link& out) noexcept {
  return (out.room() & ~std::size_t{7}) - frame_header_size;
}

/// Makes room for a frame with all of `wanted` bytes, or a useful part of them.
inline bool reserve_piece(link& out, std::size_t wanted) noexcept {
  constexpr std::size_t useful_room = 1024;
  const std::size_t whole = frame_size(std::min(wanted, max_frame_payload));
  return out.room() >= std::min(whole, useful_room) || out.reserve(whole);
}

/// Sends it at once. It does nothing without room, which a fresh link has.
void write_set_up_frame(link& out, frame_type type, byte_view payload,
                        std::uint8_t flags = 0) noexcept;

using link_ptr = std::unique_ptr<link, link::disposer>;

}  // namespace rdmio::detail
