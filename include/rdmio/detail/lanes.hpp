#pragma once

#include <rdmio/detail/byte_window.hpp>
#include <rdmio/detail/link_cursor.hpp>
#include <rdmio/detail/message_frame.hpp>
#include <rdmio/detail/payload.hpp>
#include <rdmio/detail/scheduler.hpp>
#include <rdmio/message.hpp>

#include <cstdint>
#include <cstring>

// The little of a connection that a small message needs, so that sending or receiving one is
// compiled into the caller. Calls would cost as much as the work.

namespace rdmio::detail {

class connection_core;
class receive_lane;
struct receive_request;

using receive_line = list<receive_request, receive_lane>;

/// The sizes that most small messages have.
constexpr bool is_short(std::size_t size) noexcept { return size >= 32 && size <= 64; }

/// Only for those.
RDMIO_INLINE inline void copy_halves(std::byte* to, const std::byte* from,
                                     std::size_t size) noexcept {
  constexpr std::size_t half = 32;
  std::memcpy(to, from, half);
  // In two pieces, whose addresses then need no instructions of their own.
  std::memcpy(to + size - half, from + size - half, half / 2);
  std::memcpy(to + size - half / 2, from + size - half / 2, half / 2);
}

/// `memcpy`, without a call for those.
RDMIO_INLINE inline void copy_short(std::byte* to, const std::byte* from,
                                    std::size_t size) noexcept {
  if (is_short(size)) [[likely]] {
    copy_halves(to, from, size);
  } else if (size > 0) {
    std::memcpy(to, from, size);
  }
}

/// Whether an operation counts against the running task's share, and needs some of it left.
enum class budget { free, spent };

class send_lane {
 public:
  constexpr send_lane(connection_core* owner, scheduler* loop, link_cursor* out,
                      std::size_t peer_window) noexcept
      : window_(peer_window), out_(out), loop_(loop), owner_(owner) {}

  /// For a `connection` that has none. It lets nothing through.
  static send_lane none;

  connection_core* owner() const noexcept { return owner_; }

  /// Sends the parts as one message if the link has room for it as things are.
  template <budget Budget = budget::free, std::same_as<byte_view>... Parts>
  RDMIO_INLINE bool send_at_once(Parts... parts) noexcept {
    return fill_at_once<Budget>((parts.size() + ...), [=](std::byte* to) {
      ((parts.empty()
            ? to
            : std::memcpy(std::exchange(to, to + parts.size()), parts.data(), parts.size())),
       ...);
    });
  }

  /// The same for a message that `fill` writes in place.
  template <budget Budget = budget::free, class Fill>
  RDMIO_INLINE bool fill_at_once(std::size_t size, Fill fill) noexcept {
    // One comparison also covers "nothing is queued" and "still open".
    if (size >= fast_path_limit_) [[unlikely]]
      return false;
    link_cursor& out = *out_;
    scheduler& loop = *loop_;
    std::byte* const frame = out.cursor_;
    const std::size_t whole = frame_size(size);
    if (!out.has_room(whole) || (Budget == budget::spent && !loop.may_continue()) ||
        !window_.try_spend(std::max(size, least_charge))) [[unlikely]]
      return false;
    out.cursor_ = frame + whole;
    count_message(size);
    // The header of a message is its length.
    fill(start_frame(frame, size, size));
    if (!out.holding_) out.send_or_hold(loop.turn_number());
    return true;
  }

  /// Asks the link for room, if that is all that a message of this size lacks.
  bool make_room_for(std::size_t size) noexcept;

 protected:
  void count_message(std::size_t size) noexcept {
    ++messages_sent_;
    bytes_sent_ += size;
  }

  /// Messages below this size may skip the queue. 0 while none may.
  std::size_t fast_path_limit_ = 0;
  // Apart, or the compiler spends more on pairing the two than that saves.
  std::uint64_t messages_sent_ = 0;
  send_window window_;
  std::uint64_t bytes_sent_ = 0;
  link_cursor* out_;

 private:
  scheduler* loop_;
  connection_core* owner_;
};

struct queued_message {
  /// Holds one share of the block.
  shared_block* holder;
  const std::byte* data;
  std::uint32_t size;
  /// What receiving it gives back to the window.
  std::uint32_t charge;
};

/// The ends of a queue of messages, which lies in pages.
struct queue_ends {
  queued_message* head = nullptr;
  queued_message* head_end = nullptr;
  queued_message* tail = nullptr;
  queued_message* tail_end = nullptr;
};

class receive_lane {
 public:
  constexpr receive_lane(connection_core* owner, scheduler* loop, std::size_t window) noexcept
      : window_(window), scheduler_(loop), owner_(owner) {}

  /// For a `connection` that has none.
  static receive_lane none;

  connection_core* owner() const noexcept { return owner_; }

  /// Receives wait only on an empty queue, or behind one that a card is filling.
  bool has_message() const noexcept { return ends_.head != ends_.tail; }

  /// Whether there is one, and the running task may take it without giving way.
  bool has_message_for_task() noexcept { return has_message() && scheduler_->may_continue(); }
  void note_receive_into() noexcept { receives_into_ = true; }

  /// `into` is empty.
  RDMIO_INLINE void hand_over(message& into) noexcept {
    const queued_message& entry = *ends_.head++;
    plain_release_above_ = UINT32_MAX;
    into.hold(entry.holder, entry.data, entry.size);
    if (window_.release(entry.charge) || ends_.head == ends_.head_end) [[unlikely]]
      after_taking();
  }

  RDMIO_INLINE message take() noexcept {
    const queued_message& entry = *ends_.head++;
    plain_release_above_ = UINT32_MAX;
    if (window_.release(entry.charge) || &entry + 1 == ends_.head_end) [[unlikely]]
      return after_taking(entry);
    return message_of(entry);
  }

  /// Copies the next message if it fits.
  RDMIO_INLINE bool copy_at_once(std::span<std::byte> into, std::size_t& size) noexcept {
    queued_message& entry = *ends_.head;
    const std::byte* const from = entry.data;
    const std::size_t length = entry.size;
    std::byte* to = into.data();
    // Or g++ may warn of a copy into a small array that the checks below rule out.
    asm("" : "+r"(to));
    if (is_short(length) && length <= into.size()) [[likely]] {
      copy_halves(to, from, length);
    } else if (length > into.size()) [[unlikely]] {
      return false;
    } else if (length > 0) {
      std::memcpy(to, from, length);
    }
    size = length;
    auto& holders = entry.holder->holders;
    if (const std::uint32_t count = holders.load(std::memory_order_relaxed);
        count > plain_release_above_) [[likely]] {
      // Saves the locked instruction, which would wait for the copy.
      holders.store(count - 1, std::memory_order_relaxed);
    } else {
      release(*entry.holder);
    }
    ends_.head = &entry + 1;
    if (window_.release(entry.charge) || ends_.head == ends_.head_end) [[unlikely]]
      after_taking();
    return true;
  }

  /// Whether a receive that finds no message has nothing to do but wait.
  bool is_plain() const noexcept { return fast_path_limit_ != 0; }
  receive_line& waiting_line(bool brings_memory) noexcept {
    receives_into_ = brings_memory;
    return pending_;
  }
  /// Keeps track of a receive that has got its result, until it hands that over.
  inline void note_served(receive_request& done) noexcept;

 protected:
  /// Reports the window and leaves the queue's page, where that is due.
  void after_taking() noexcept;
  /// The same, and gives that entry's message, which the caller then need not keep in registers.
  message after_taking(const queued_message& entry) noexcept;
  static message message_of(const queued_message& entry) noexcept {
    message made;
    made.hold(entry.holder, entry.data, entry.size);
    return made;
  }
  /// The receives that wait.
  inline receive_line& pending() noexcept;

  queue_ends ends_;
  receive_window window_;
  /// Messages below this size are simply queued. 0 while none are.
  std::size_t fast_path_limit_ = 0;
  /// The fast path leaves a receive that it has served at the front. `pending()` moves it on.
  receive_line pending_;
  /// Receives whose results have not been taken yet, in the order of their messages.
  receive_line served_;
  /// Whether the program is likely to bring memory for the next large message.
  bool receives_into_ = true;
  /// A block with more holders than this loses one without a lock. It is out of reach once a
  /// `message` has been handed out, which another thread might release.
  std::uint32_t plain_release_above_ = 1;

 private:
  scheduler* scheduler_;
  connection_core* owner_;
};

}  // namespace rdmio::detail
