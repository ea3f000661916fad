#include <rdmio/loop_handle.hpp>

#include <future>
#include <stdexcept>

#include "loop/loop_core.hpp"
#include "loop/spawned_task.hpp"

namespace rdmio {
namespace {

/// Its promise goes last, and that wakes the thread.
struct awaited_task {
  std::promise<void> gone;
  task<> work;
};

task<> run_awaited(awaited_task awaited) { co_await awaited.work; }

}  // namespace

bool loop_handle::post(std::move_only_function<void()> work) const {
  return inbox_ && inbox_->post(std::move(work));
}

void loop_handle::run_and_wait(task<> work) const {
  if (detail::running_loop != nullptr && detail::running_loop->shared_inbox() == inbox_)
    throw std::logic_error("rdmio: a loop's own thread cannot wait for it (use co_await)");
  awaited_task awaited{{}, std::move(work)};
  const std::future<void> gone = awaited.gone.get_future();
  post([whole = run_awaited(std::move(awaited))]() mutable {
    // The thread may be running an offloaded function, which the loop's end waits for.
    detail::running_loop->adopt_first(std::make_unique<detail::spawned_task>(
        *detail::running_loop, std::move(whole), nullptr, errc{}));
  });
  gone.wait();
}

}  // namespace rdmio
