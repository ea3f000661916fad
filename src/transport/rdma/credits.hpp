#pragma once

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstdint>
#include <vector>

#include "wire/rdma_codec.hpp"

// The lower level of flow control on RDMA, without any I/O.
//
// Every SEND uses one of the peer's receives, also a SEND that only returns credit. Two rules keep
// that from deadlock: the last credit is spent only on a packet that returns some, and an end that
// has left its peer with one credit or none owes it a packet. Since that takes at least three used
// receives, packets that only return credit cannot answer each other for ever.

namespace rdmio::detail {

/// A first-in, first-out queue of "small or large". Small ones cost nothing but their count.
class size_queue {
 public:
  explicit size_queue(std::uint32_t capacity)
      : mask_(std::bit_ceil(capacity) - 1), large_(mask_ + 1) {}

  std::uint32_t size() const noexcept { return size_; }
  bool all_small() const noexcept { return large_count_ == 0; }
  bool front() const noexcept { return large_[head_ & mask_]; }

  /// Bit i of `large` is for the i-th of up to 32.
  void push(std::uint32_t count, std::uint32_t large) noexcept {
    for (std::uint32_t i = 0; large != 0 && i < count; ++i, large >>= 1) {
      large_[(head_ + size_ + i) & mask_] = (large & 1) != 0;
      large_count_ += large & 1;
    }
    size_ += count;
    assert(size_ <= mask_ + 1);
  }

  std::uint32_t pop(std::uint32_t count) noexcept {
    std::uint32_t large = 0;
    for (std::uint32_t i = 0; large_count_ != 0 && i < count; ++i, ++head_) {
      if (!large_[head_ & mask_]) continue;
      large_[head_ & mask_] = false;
      --large_count_;
      large |= 1U << i;
    }
    size_ -= count;
    return large;
  }

  /// For while `all_small`, when it does not matter where the head is.
  void pop_small() noexcept { --size_; }

 private:
  std::uint32_t size_ = 0;
  std::uint32_t large_count_ = 0;
  std::uint32_t head_ = 0;
  std::uint32_t mask_;
  std::vector<bool> large_;
};

/// The peer's receives that we may use.
class send_credits {
 public:
  explicit send_credits(std::uint32_t peer_depth) : depth_(peer_depth), held_(peer_depth) {
    held_.push(least_receives, 0);
  }

  std::uint32_t count() const noexcept { return held_.size(); }
  bool allow_packet(bool returns_credit) const noexcept {
    return count() > (returns_credit ? 0U : 1U);
  }
  bool next_is_large() const noexcept { return held_.front(); }
  void spend() noexcept {
    assert(count() > 0);
    held_.pop(1);
  }
  /// How many can be spent and leave enough for another packet.
  std::uint32_t spare() const noexcept { return std::max(count(), 2U) - 2; }
  bool all_small() const noexcept { return held_.all_small(); }
  void spend_small() noexcept { held_.pop_small(); }

  /// False if the peer gives more than it has.
  bool add(credit_return given) noexcept {
    if (given.count > credit_return::most || count() + given.count > depth_) return false;
    held_.push(given.count, given.large);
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
  void posted(bool large) noexcept { owed_.push(1, large ? 1 : 0); }
  void posted_small(std::uint32_t count) noexcept { owed_.push(count, 0); }

  std::uint64_t arrived_in_all() const noexcept {
    // It is negative after a packet without a credit.
    return given_ - static_cast<std::int32_t>(with_peer_);
  }
  std::uint32_t packets_arrived() const noexcept {
    return static_cast<std::uint32_t>(arrived_in_all());
  }
  bool owes() const noexcept { return owed_.size() > 0; }

  /// Whether to send a packet just to return credit, given `unposted` used receives that can be
  /// posted.
  bool return_is_due(std::uint32_t unposted) const noexcept {
    const std::uint32_t returnable = owed_.size() + unposted;
    return returnable >= least_receives - 1 &&
           returnable >= std::min(with_peer_, credit_return::most);
  }

  /// No return can be due before so many more packets have come, or one.
  std::int32_t packets_before_return(std::uint32_t unposted) const noexcept {
    const auto returnable = static_cast<std::int32_t>(owed_.size() + unposted);
    return std::min((static_cast<std::int32_t>(with_peer_) - returnable) / 2,
                    static_cast<std::int32_t>(credit_return::most) - returnable);
  }

  credit_return take() noexcept {
    credit_return given{std::min(owed_.size(), credit_return::most), 0};
    given.large = owed_.pop(given.count);
    with_peer_ += given.count;
    given_ += given.count;
    return given;
  }

 private:
  std::uint32_t with_peer_ = least_receives;
  std::uint64_t given_ = least_receives;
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
        most_lent_(std::min(depth - signal_interval_, lending_limit)) {
    look_ahead();
  }

  bool available() const noexcept { return next_ - retired_ < depth_; }
  /// Takes a slot, and returns its number.
  std::uint32_t take() noexcept {
    assert(available());
    return next_++;
  }
  /// The number of the next.
  std::uint32_t taken() const noexcept { return next_; }
  std::uint64_t taken_in_all() const noexcept { return retired_in_all_ + (next_ - retired_); }

  bool must_signal(std::uint32_t number) const noexcept {
    return number - first_unsignalled_ + 1 >= signal_interval_;
  }
  /// A packet that has left the fast path anyway asks a little early, and spares a later one that.
  bool should_signal(std::uint32_t number) const noexcept {
    return number - first_unsignalled_ + 1 >= std::min(signal_interval_, 24U);
  }
  bool last_is_signalled() const noexcept { return first_unsignalled_ == next_; }
  void signalled(std::uint32_t number) noexcept {
    first_unsignalled_ = number + 1;
    look_ahead();
  }

  /// Lets at most so many more be plain.
  void allow_plain(std::uint32_t count) noexcept {
    allowed_end_ = next_ + count;
    look_ahead();
  }
  /// Whether the next is allowed, need not ask for a completion, and is not the last that is free.
  bool next_is_plain() const noexcept { return static_cast<std::int32_t>(next_ - plain_end_) < 0; }

  /// The oldest slot that is not free yet.
  std::uint32_t oldest() const noexcept { return retired_; }
  void retire_through(std::uint32_t number) noexcept {
    assert(number - retired_ < next_ - retired_);
    retired_in_all_ += number + 1 - std::exchange(retired_, number + 1);
    look_ahead();
  }

  /// Other requests may borrow so many that SENDs still reach the one that asks for a completion.
  std::uint32_t most_lent() const noexcept { return most_lent_; }
  /// How many more they may now. One stays for the packet that is being filled.
  std::uint32_t lendable() const noexcept {
    const std::uint32_t free = depth_ - (next_ - retired_);
    return std::min(most_lent_ - lent_, free > 0 ? free - 1 : 0);
  }
  void lend() noexcept {
    assert(lendable() > 0);
    --depth_;
    ++lent_;
    look_ahead();
  }
  void take_back() noexcept {
    assert(lent_ > 0);
    ++depth_;
    --lent_;
    look_ahead();
  }

 private:
  void look_ahead() noexcept {
    const auto ahead = [this](std::uint32_t end) {
      return static_cast<std::int32_t>(end - 1 - next_);
    };
    plain_end_ = next_ + std::min({ahead(first_unsignalled_ + signal_interval_),
                                   ahead(retired_ + depth_), ahead(allowed_end_ + 1)});
  }

  /// Less what is lent.
  std::uint32_t depth_;
  std::uint32_t signal_interval_;
  std::uint32_t most_lent_;
  std::uint32_t lent_ = 0;
  std::uint32_t next_ = 0;
  std::uint32_t retired_ = 0;
  std::uint64_t retired_in_all_ = 0;
  std::uint32_t first_unsignalled_ = 0;
  std::uint32_t allowed_end_ = 0;
  /// The first number that is not plain, as things are.
  std::uint32_t plain_end_ = 0;
};

}  // namespace rdmio::detail
