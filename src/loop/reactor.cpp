#include "loop/reactor.hpp"

#include <sys/timerfd.h>

#include <algorithm>
#include <system_error>

#include "base/failure.hpp"
#include "loop/timer_queue.hpp"

namespace rdmio::detail {

descriptor essential(int (*open)(), const char* what) {
  descriptor opened = descriptor::open(open);
  if (!opened) throw std::system_error(errno, std::generic_category(), what);
  return opened;
}

result<void> watch::start(reactor& owner, int fd, std::uint32_t events,
                          continuation ready) noexcept {
  stop();
  epoll_event event{.events = events, .data = {.ptr = this}};
  if (::epoll_ctl(owner.fd(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return system_failure(errno == ENOSPC
                              ? "cannot wait for a file descriptor, past fs.epoll.max_user_watches"
                              : "cannot wait for a file descriptor");
  }
  reactor_ = &owner;
  fd_ = fd;
  wanted_ = events;
  ready_ = ready;
  return {};
}

result<void> watch::change(std::uint32_t events) noexcept {
  if (!active() || wanted_ == events) return {};
  epoll_event event{.events = events, .data = {.ptr = this}};
  if (::epoll_ctl(reactor_->fd(), EPOLL_CTL_MOD, fd_, &event) != 0)
    return system_failure("cannot wait for a file descriptor");
  wanted_ = events;
  return {};
}

void watch::stop() noexcept {
  if (!active()) return;
  ::epoll_ctl(reactor_->fd(), EPOLL_CTL_DEL, fd_, nullptr);
  // One watch's function may stop another whose event has been fetched already.
  for (int i = 0; i < reactor_->event_count_; ++i) {
    if (reactor_->events_[i].data.ptr == this) reactor_->events_[i].data.ptr = nullptr;
  }
  reactor_ = nullptr;
}

reactor::reactor()
    : epoll_(essential([] { return ::epoll_create1(EPOLL_CLOEXEC); },
                       "cannot create the loop's epoll descriptor")),
      alarm_(essential([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC); },
                       "cannot create the loop's timer descriptor")) {
  alarm_watch_.start(*this, alarm_.get(), EPOLLIN, continuation::to<&reactor::alarm_rang>(this))
      .value();
}

bool reactor::dispatch(bool wait) {
  const int count =
      ::epoll_wait(fd(), events_.data(), static_cast<int>(events_.size()), wait ? -1 : 0);
  event_count_ = std::max(count, 0);
  batch_was_full_ = count == std::ssize(events_);
  for (int i = 0; i < event_count_; ++i) {
    if (auto* ready = static_cast<watch*>(events_[i].data.ptr)) {
      ready->reported_ = events_[i].events;
      ready->ready_();
    }
  }
  return std::exchange(event_count_, 0) > 0;
}

void reactor::wake_within(duration delay) noexcept {
  const time_point wanted = later(std::chrono::steady_clock::now(), delay);
  // An earlier alarm will do. A spare wake-up is cheaper than a system call before every sleep.
  if (wanted >= alarm_time_) return;
  alarm_time_ = wanted;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(wanted.time_since_epoch());
  const itimerspec setting{.it_interval = {},
                           .it_value = {.tv_sec = seconds.count(),
                                        .tv_nsec = (wanted.time_since_epoch() - seconds).count()}};
  ::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void reactor::alarm_rang() noexcept {
  std::uint64_t expirations = 0;
  if (::read(alarm_.get(), &expirations, sizeof expirations) > 0) alarm_time_ = time_point::max();
}

}  // namespace rdmio::detail
