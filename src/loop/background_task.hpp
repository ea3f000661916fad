#pragma once

#include <rdmio/task.hpp>

#include <optional>

#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {

/// A task of the library's own. It does not keep its loop busy, and can be destroyed at any time
/// but from inside itself.
template <class T>
class background_task {
 public:
  /// Runs the task that `make` returns, from the loop's next turn. `ended` may destroy this. False
  /// if there is no memory.
  template <class Make>
  bool start(loop_core& loop, Make make, continuation ended) noexcept {
    stop();
    if (!had_memory([&] { work_.emplace(make()); })) return false;
    loop_ = &loop;
    ended_ = ended;
    work_->next = continuation::to<&background_task::begin>(this);
    loop.make_ready(*work_);
    return true;
  }

  void stop() noexcept { work_.reset(); }

  /// Once it has ended.
  result<T> take() noexcept {
    result<T> outcome = work_->finish();
    stop();
    return outcome;
  }

 private:
  void begin() {
    const continuation ended = work_->next = ended_;
    if (work_->start({.loop = loop_})) ended();
  }

  std::optional<task<result<T>>> work_;
  loop_core* loop_ = nullptr;
  continuation ended_{};
};

}  // namespace rdmio::detail
