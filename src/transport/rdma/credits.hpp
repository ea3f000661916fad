#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "transport/rdma/rdma_wire.hpp"

// The lower level of flow control on RDMA, without any I/O.
//
// Every SEND uses one of the peer's receives, also a SEND that only returns credit. Two rules keep
// that from deadlock: the last credit is spent only on a packet that returns some, and an end that
// has left its peer with one credit or none owes it a packet. Since that takes at least three used
// receives, packets that only return credit cannot answer each other for ever.

namespace rdmio::detail {

/// A first-in, first-out queue of "small or large".
class size_queue {
 public:
  explicit size_queue(std::uint32_t capacity)
      : mask_(std::bit_ceil(capacity) - 1), large_(mask_ + 1) {}

  std::uint32_t size() const noexcept { return tail_ - head_; }
  bool front() const noexcept { return large_[head_ & mask_].value; }
  void push(bool large) noexcept { large_[tail_++ & mask_].value = large; }
  bool pop() noexcept { return large_[head_++ & mask_].value; }

 private:
  struct flag {
    bool value;
  };

  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
  std::uint32_t mask_;
  std::vector<flag> large_;
};

/// The peer's receives that we may use.
class send_credits {
 public:
  explicit send_credits(std::uint32_t peer_depth) : depth_(peer_depth), held_(peer_depth) {
    for (std::uint32_t i = 0; i < least_receives; ++i) held_.push(false);
  }

  std::uint32_t count() const noexcept { return held_.size(); }
  bool allow_packet(bool returns_credit) const noexcept {
    return count() > (returns_credit ? 0U : 1U);
  }
  bool next_is_large() const noexcept { return held_.front(); }
  void spend() noexcept { held_.pop(); }

  /// False if the peer gives more than it has.
  bool add(credit_return given) noexcept {
    if (given.count > credit_return::most || count() + given.count > depth_) return false;
    for (std::uint32_t i = 0; i < given.count; ++i) held_.push((given.large >> i & 1) != 0);
    return true;
  }

 private:
  std::uint32_t depth_;
  size_queue held_;
};

/// Our receives: those that the peer knows of, and those that it has yet to be told about.
class receive_credits {
 public:
  explicit receive_credits(std::uint32_t depth) : owed_(depth) {}

  /// False if the peer has sent without a credit.
  bool consume() noexcept { return with_peer_-- > 0; }
  void posted(bool large) noexcept { owed_.push(large); }

  bool owes() const noexcept { return owed_.size() > 0; }

  /// Whether to send a packet just to return credit, given `unposted` used receives that can be
  /// posted.
  bool return_is_due(std::uint32_t unposted) const noexcept {
    const std::uint32_t returnable = owed_.size() + unposted;
    return returnable >= least_receives - 1 &&
           returnable >= std::min(with_peer_, credit_return::most);
  }

  credit_return take() noexcept {
    credit_return given{std::min(owed_.size(), credit_return::most), 0};
    for (std::uint32_t i = 0; i < given.count; ++i)
      given.large |= static_cast<std::uint32_t>(owed_.pop()) << i;
    with_peer_ += given.count;
    return given;
  }

 private:
  std::uint32_t with_peer_ = least_receives;
  size_queue owed_;
};

/// Slots of our own send queue. A card may free one only when a completion at or after it is
/// polled, so they are counted here, and a completion is asked for well before they run out.
class send_slots {
 public:
  static constexpr std::uint32_t lending_limit = 256;

  explicit send_slots(std::uint32_t depth) noexcept
      : depth_(depth),
        signal_interval_(std::min((depth + 1) / 2, 32U)),
        most_lent_(std::min(depth - signal_interval_, lending_limit)) {}

  bool available() const noexcept { return next_ - retired_ < depth_; }
  /// Takes a slot, and returns its number.
  std::uint32_t take() noexcept { return next_++; }

  bool must_signal(std::uint32_t number) const noexcept {
    return number - first_unsignalled_ + 1 >= signal_interval_;
  }
  void signalled(std::uint32_t number) noexcept { first_unsignalled_ = number + 1; }

  /// The oldest slot that is not free yet.
  std::uint32_t oldest() const noexcept { return retired_; }
  void retire_through(std::uint32_t number) noexcept { retired_ = number + 1; }

  /// Other requests may borrow so many that SENDs still reach the one that asks for a completion.
  std::uint32_t most_lent() const noexcept { return most_lent_; }
  /// How many more they may now. One stays for the packet that is being filled.
  std::uint32_t lendable() const noexcept {
    const std::uint32_t free = depth_ - (next_ - retired_);
    return std::min(most_lent_ - lent_, free > 0 ? free - 1 : 0);
  }
  void lend() noexcept {
    --depth_;
    ++lent_;
  }
  void take_back() noexcept {
    ++depth_;
    --lent_;
  }

 private:
  /// Less what is lent.
  std::uint32_t depth_;
  std::uint32_t signal_interval_;
  std::uint32_t most_lent_;
  std::uint32_t lent_ = 0;
  std::uint32_t next_ = 0;
  std::uint32_t retired_ = 0;
  std::uint32_t first_unsignalled_ = 0;
};

}  // namespace rdmio::detail
