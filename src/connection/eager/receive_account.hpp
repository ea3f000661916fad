#pragma once

#include <rdmio/detail/byte_window.hpp>
#include <rdmio/stats.hpp>

#include "connection/control_outbox.hpp"
#include "connection/eager/window_budget.hpp"

namespace rdmio::detail {

/// What a connection has received and may receive: it counts the messages, tells the peer when the
/// receive window opens, and sizes that within the loop's budget.
class receive_account {
 public:
  /// The window itself lies where the inline receive path can reach it.
  receive_account(receive_window& window, window_claim claim, control_outbox& control) noexcept
      : window_(window),
        claim_(std::move(claim)),
        control_(control),
        first_size_(claim_.window()) {}

  RDMIO_INLINE void count(std::uint64_t messages, std::uint64_t bytes) noexcept {
    messages_ += messages;
    bytes_ += bytes;
  }
  /// The peer counts this one, and the program never sees it.
  void count_void() noexcept {
    ++messages_;
    ++void_messages_;
  }
  std::uint64_t messages() const noexcept { return messages_; }
  void add_to(connection_stats& stats) const noexcept {
    stats.messages_received = messages_ - void_messages_;
    stats.bytes_received = bytes_;
  }

  /// The window is never narrower.
  std::size_t first_size() const noexcept { return first_size_; }
  void release(std::size_t charge) noexcept {
    if (window_.release(charge)) [[unlikely]]
      report();
  }
  [[gnu::noinline]] void report() noexcept;
  /// These two are false if the peer may not say that.
  bool on_widen(std::uint64_t wanted) noexcept;
  bool on_narrowed(std::uint64_t total) noexcept;

  /// The peer will send no more, and needs no reports.
  void end() noexcept { ended_ = true; }
  /// The connection has ended. The budget comes back as the rest is received, or with `drop`.
  void stop() noexcept;
  void drop() noexcept { claim_.drop(); }

 private:
  void widen() noexcept;

  // Apart, or the compiler spends more on pairing the two than that saves.
  std::uint64_t messages_ = 0;
  receive_window& window_;
  std::uint64_t bytes_ = 0;
  std::uint64_t void_messages_ = 0;
  window_claim claim_;
  control_outbox& control_;
  std::size_t first_size_;
  /// By how much the window has been widened and narrowed in all.
  std::uint64_t widened_ = 0;
  std::uint64_t narrowed_ = 0;
  bool ended_ = false;
};

}  // namespace rdmio::detail
