#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <forward_list>

#include "transport/rdma/device_context.hpp"

namespace rdmio::detail {

/// Receive buffers in the order in which the card fills them, without any I/O.
///
/// Their work requests are linked in a circle: first those that the card has, then the used ones.
/// So a used buffer stays where it is, and posting it again builds nothing.
class receive_ring {
 public:
  receive_ring() = default;
  receive_ring(const receive_ring&) = delete;

  std::uint32_t size() const noexcept { return size_; }
  std::uint32_t unposted() const noexcept { return unposted_; }

  /// The first that the card has. The caller may swap it for another until it releases it.
  block_ptr& oldest() noexcept { return oldest_->buffer; }
  /// Where the card has put its packet.
  std::byte* oldest_bytes() const noexcept {
    return reinterpret_cast<std::byte*>(oldest_->part.addr);  // NOLINT(performance-no-int-to-ptr)
  }
  void release_oldest() noexcept {
    oldest_->describe();
    release_oldest_unchanged();
  }
  void release_oldest_unchanged() noexcept {
    newest_ = std::exchange(oldest_, oldest_->after());
    ++unposted_;
  }

  /// Makes sure that the next `add` cannot throw. False if there is no memory.
  bool reserve() noexcept;
  /// Adds an unposted one. It may be null.
  void add(block_ptr buffer, std::uint64_t work_id);
  /// Takes an unposted one out. It must not be the only one of all.
  block_ptr remove() noexcept;

  /// In order. `visit` may swap the buffer that it is given.
  template <class Visit>
  void for_each_unposted(Visit visit) {
    slot* each = last_posted_;
    for (std::uint32_t left = unposted_; left > 0; --left) {
      each = each->after();
      visit(each->buffer);
      each->describe();
    }
  }

  template <class Test>
  bool any_of(Test test) const {
    return std::ranges::any_of(slots_,
                               [&](const slot& each) { return each.buffer && test(*each.buffer); });
  }

  /// Gives `hand_over` the chain of the unposted ones, of which there must be some. They count as
  /// posted from then on.
  template <class Post>
  auto post(Post hand_over) noexcept {
    slot& first = *last_posted_->after();
    newest_->next = nullptr;
    auto outcome = hand_over(first);
    newest_->next = oldest_;
    last_posted_ = newest_;
    unposted_ = 0;
    return outcome;
  }

 private:
  struct slot : ibv_recv_wr {
    slot* after() const noexcept { return static_cast<slot*>(next); }
    void describe() noexcept {
      if (buffer) part = whole_of(*buffer);
    }

    ibv_sge part;
    block_ptr buffer;
  };

  slot* oldest_ = nullptr;
  /// The one before the first that is unposted, and the one before `oldest_`.
  slot* last_posted_ = nullptr;
  slot* newest_ = nullptr;
  std::uint32_t unposted_ = 0;
  std::uint32_t size_ = 0;
  /// Those that have been removed, for use again.
  slot* spare_ = nullptr;
  /// All, in no order.
  std::forward_list<slot> slots_;
};

}  // namespace rdmio::detail
