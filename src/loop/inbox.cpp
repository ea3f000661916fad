#include "loop/inbox.hpp"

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
    newest_ = &closed_;
    wake_.reset();
  }
  return std::unique_lock(mutex_);
}

bool inbox::push(node& added) noexcept {
  for (node* seen = newest_.load(std::memory_order_relaxed); seen != &closed_;) {
    added.next = seen;
    if (newest_.compare_exchange_weak(seen, &added)) return true;
  }
  return false;
}

// A thread pushes and then looks at `armed_`, and the loop does the reverse, so one sees the other.
bool inbox::must_wake() noexcept { return armed_.load() && armed_.exchange(false); }

bool inbox::arm() noexcept {
  armed_.store(true);
  return newest_.load() == nullptr;
}

void inbox::acknowledge() const noexcept {
  eventfd_t count = 0;
  ::eventfd_read(wake_.get(), &count);
}

bool inbox::post(work posted) {
  auto added = std::make_unique<node>(std::move(posted));
  if (made_.inherited() || !push(*added)) return false;
  static_cast<void>(added.release());
  if (must_wake()) {
    const auto lock = enter();
    if (wake_) ::eventfd_write(wake_.get(), 1);
  }
  return true;
}

void inbox::request(remote_call& call) noexcept {
  const auto lock = enter();
  if (!wake_ || call.linked()) return;
  calls_.push_back(call);
  if (!std::exchange(calls_pushed_, true) && push(calls_node_) && must_wake())
    ::eventfd_write(wake_.get(), 1);
}

void inbox::revoke(remote_call& call) noexcept {
  const auto lock = enter();
  call.unlink();
}

inbox::node* inbox::take_all(node* replacement) noexcept {
  node* oldest = nullptr;
  for (node* each = newest_.exchange(replacement); each != nullptr && each != &closed_;)
    each = std::exchange(each->next, std::exchange(oldest, each));
  return oldest;
}

void inbox::run_calls() noexcept {
  list<remote_call> calls;
  auto lock = enter();
  calls_pushed_ = false;
  calls.append(calls_);
  // One at a time, because an action may revoke a later call.
  while (!calls.empty()) {
    const continuation action = calls.pop_front().action_;
    lock.unlock();
    action();
    lock.lock();
  }
}

void inbox::run(scheduler& loop) noexcept {
  for (node* next = take_all(nullptr); next != nullptr;) {
    node* const each = std::exchange(next, next->next);
    if (each == &calls_node_) {
      run_calls();
      continue;
    }
    try {
      std::unique_ptr<node>(each)->action();
    } catch (...) {
      loop.report(std::current_exception());
    }
  }
}

void inbox::close() noexcept {
  {
    const auto lock = enter();
    wake_.reset();
  }
  for (node* next = take_all(&closed_); next != nullptr;) {
    node* const each = std::exchange(next, next->next);
    if (each != &calls_node_) const std::unique_ptr<node> dropped(each);
  }
}

}  // namespace rdmio::detail
