#include "loop/inbox.hpp"

#include <rdmio/loop_handle.hpp>

#include <sys/eventfd.h>

#include "loop/loop_core.hpp"

namespace rdmio::detail {

void remote_call::bind(scheduler& loop, continuation action) noexcept {
  inbox_ = core_of(loop).shared_inbox();
  action_ = action;
}

void remote_call::request() noexcept { inbox_->request(*this); }

void remote_call::revoke() noexcept {
  if (const auto bound = std::move(inbox_)) bound->revoke(*this);
}

inbox::inbox()
    : wake_(essential([] { return ::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC); },
                      "cannot create the loop's event descriptor")) {}

/// In a child it is closed, and forgets what a thread of the parent may have been in the middle of.
std::unique_lock<std::mutex> inbox::enter() noexcept {
  if (made_.inherited()) [[unlikely]] {
    made_ = {};
    std::construct_at(&mutex_);
    std::construct_at(&posted_);
    wake_.reset();
  }
  return std::unique_lock(mutex_);
}

bool inbox::post(work posted) {
  const auto lock = enter();
  if (!wake_) return false;
  posted_.push_back(std::move(posted));
  signal();
  return true;
}

void inbox::request(remote_call& call) noexcept {
  const auto lock = enter();
  if (!wake_ || call.linked()) return;
  calls_.push_back(call);
  signal();
}

void inbox::revoke(remote_call& call) noexcept {
  const auto lock = enter();
  call.unlink();
}

void inbox::signal() noexcept {
  if (!pending_.exchange(true, std::memory_order_relaxed)) ::eventfd_write(wake_.get(), 1);
}

continuation inbox::take_call(list<remote_call>& calls) noexcept {
  const auto lock = enter();
  return calls.empty() ? continuation{} : calls.pop_front().action_;
}

void inbox::run(scheduler& loop) noexcept {
  std::list<work> posted;
  list<remote_call> calls;
  {
    const auto lock = enter();
    eventfd_t count = 0;
    ::eventfd_read(wake_.get(), &count);
    pending_.store(false, std::memory_order_relaxed);
    posted.swap(posted_);
    calls.append(calls_);
  }
  // One at a time, because an action may revoke a later call.
  for (auto action = take_call(calls); action.call != nullptr; action = take_call(calls)) action();
  for (; !posted.empty(); posted.pop_front()) {
    try {
      posted.front()();
    } catch (...) {
      loop.report(std::current_exception());
    }
  }
}

void inbox::close() noexcept {
  // Destroyed after the lock is released, because a destructor may post.
  std::list<work> dropped;
  const auto lock = enter();
  wake_.reset();
  dropped.swap(posted_);
}

}  // namespace rdmio::detail

bool rdmio::loop_handle::post(std::move_only_function<void()> work) const {
  return inbox_ && inbox_->post(std::move(work));
}
