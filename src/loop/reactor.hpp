#pragma once

#include <sys/epoll.h>

#include <rdmio/clock.hpp>
#include <rdmio/detail/scheduler.hpp>

#include <array>
#include <cstdint>

#include "base/descriptor.hpp"

namespace rdmio::detail {

class reactor;

/// Calls a function while a descriptor is ready. Stop it before closing the descriptor.
class watch {
 public:
  watch() = default;
  watch(const watch&) = delete;
  ~watch() { stop(); }

  result<void> start(reactor& owner, int fd, std::uint32_t events, continuation ready) noexcept;
  result<void> change(std::uint32_t events) noexcept;
  void stop() noexcept;

  bool active() const noexcept { return reactor_ != nullptr; }
  /// What epoll reported, for the function to read.
  std::uint32_t reported() const noexcept { return reported_; }

 private:
  friend reactor;

  reactor* reactor_ = nullptr;
  int fd_ = -1;
  std::uint32_t wanted_ = 0;
  std::uint32_t reported_ = 0;
  continuation ready_;
};

/// Level-triggered epoll, with an alarm that makes it readable at a given time.
class reactor {
 public:
  reactor();

  int fd() const noexcept { return epoll_.get(); }
  /// Calls the watches that are ready, and returns whether there were any.
  bool dispatch(bool wait);
  /// Whether the last `dispatch` fetched as many events as it can.
  bool may_have_more() const noexcept { return batch_was_full_; }
  /// Makes sure that a wait ends within `delay`.
  void wake_within(duration delay) noexcept;

 private:
  friend watch;

  void alarm_rang() noexcept;

  descriptor epoll_;
  descriptor alarm_;
  time_point alarm_time_ = time_point::max();
  std::array<epoll_event, 64> events_{};
  int event_count_ = 0;
  bool batch_was_full_ = false;
  watch alarm_watch_;
};

/// For what a loop cannot exist without. Throws `std::system_error` if `open` fails.
descriptor essential(int (*open)(), const char* what);

}  // namespace rdmio::detail
