#pragma once

#include <rdmio/detail/loop_operations.hpp>
#include <rdmio/loop_handle.hpp>
#include <rdmio/loop_options.hpp>
#include <rdmio/task.hpp>

#include <algorithm>
#include <atomic>
#include <exception>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "base/fork.hpp"
#include "loop/frame_cache.hpp"
#include "loop/inbox.hpp"
#include "loop/log_queue.hpp"
#include "loop/reactor.hpp"
#include "loop/sources.hpp"
#include "loop/timer_queue.hpp"

namespace rdmio::detail {

/// The loop that is inside `run` or `poll` on this thread. The initial-exec model would fail
/// in a library that is loaded late, as a Python module is. A linker picks it where it can.
extern thread_local constinit loop_core* running_loop;

/// A loop as the rest of the library sees it.
///
/// A turn polls the hot pollers, runs the operations that are ready, and flushes. The clock and
/// epoll cost more than a message does, so a spinning loop looks at them only on some turns.
class loop_core final : public scheduler {
 public:
  explicit loop_core(loop_options options);
  ~loop_core();
  /// The first half of destruction, during which tasks' destructors may still use the loop.
  void shut_down() noexcept;

  /// `first` goes on the ready queue.
  void run_until(operation_node& first, const bool& done);
  void run_while_busy();
  void request_stop() noexcept { stop_requested_ = true; }
  bool poll_once();
  bool arm_for_host();

  time_point now() const {
    return options_.clock != nullptr ? options_.clock->now() : std::chrono::steady_clock::now();
  }
  /// When the loop last read its clock: as it woke, or some microseconds of spinning ago.
  time_point recent_time() const noexcept {
    return std::max({last_look_, last_check_, last_noted_});
  }
  /// The same as `now`, and `recent_time` goes by it.
  time_point note_time() { return last_noted_ = now(); }
  // As those of `loop`.
  sleep_operation sleep(duration delay) noexcept { return {*this, delay}; }
  sleep_operation yield() noexcept { return sleep(duration::zero()); }
  descriptor_operation readable(int fd) noexcept {
    return {*this, fd, descriptor_operation::direction::read};
  }
  descriptor_operation writable(int fd) noexcept {
    return {*this, fd, descriptor_operation::direction::write};
  }
  loop_handle handle() const noexcept { return loop_handle(inbox_); }

  const loop_options& options() const noexcept { return options_; }
  reactor& io() noexcept { return reactor_; }
  timer_queue& timers() noexcept { return timers_; }
  /// As of its last count.
  int hot_pollers() const noexcept { return hot_pollers_; }
  log_queue& log() noexcept { return log_; }
  std::uint64_t wake_ups() const noexcept { return wake_ups_; }
  frame_cache& frames() noexcept { return frames_; }
  const std::shared_ptr<inbox>& shared_inbox() const noexcept { return inbox_; }

  void heat(poller& source) noexcept {
    source.worked_lately = true;
    if (!source.linked()) pollers_.push_back(source);
  }
  void flush_later(flusher& output) noexcept {
    if (!output.linked()) flushers_.push_back(output);
  }
  void attach(dependent& object) noexcept { dependents_.push_back(object); }
  void keep_for_caller(std::exception_ptr thrown) noexcept;
  /// Whether this is a forked child, and the loop its parent's.
  bool inherited() const noexcept { return made_.inherited(); }

  /// Null before its first `use`.
  template <class Service>
  Service* find() const noexcept {
    for (const auto& [known, instance] : services_) {
      if (known == &key_of<Service>) return static_cast<Service*>(instance.get());
    }
    return nullptr;
  }

  template <class Service>
  Service& use() {
    if (auto* const known = find<Service>()) return *known;
    auto made = std::make_unique<Service>(*this);
    Service& added = *made;
    services_.emplace_back(&key_of<Service>, std::move(made));
    return added;
  }

 private:
  class running_scope;

  template <class Service>
  static constexpr char key_of = 0;

  template <class Done>
  void run(Done done);
  bool turn();
  bool poll_hot();
  bool poll_several();
  void run_several();
  void run_one(operation_node& finished);
  bool run_ready();
  bool flush();
  void flush_all();
  bool look_outside();
  bool check_descriptors(time_point moment, bool wait);
  bool cool(poller& source);
  void cool_idle_pollers();
  bool arm();
  bool wants_to_sleep() const noexcept;
  void block();
  void rethrow_reported();

  loop_options options_;
  frame_cache frames_;
  reactor reactor_;
  timer_queue timers_;
  std::shared_ptr<inbox> inbox_;
  watch inbox_watch_;
  list<poller> pollers_;
  list<flusher> flushers_;
  list<dependent> dependents_;
  std::vector<std::pair<const void*, std::unique_ptr<service>>> services_;
  /// The first apart, so that keeping it takes no memory.
  std::exception_ptr thrown_;
  std::list<std::exception_ptr> thrown_later_;
  log_queue log_{*this, options_};
  std::uint64_t wake_ups_ = 0;
  bool host_may_sleep_ = false;
  /// The thread that is running it, by the address of its `running_loop`.
  std::atomic<loop_core**> runner_ = nullptr;
  fork_mark made_;
  bool stop_requested_ = false;

  /// Counts down to the next look at the clock, which is `stride_` idle turns after the last.
  int countdown_ = 0;
  int stride_ = 1;
  bool worked_since_look_ = false;
  unsigned fruitless_spins_ = 0;
  time_point last_look_;
  time_point last_noted_;
  time_point last_work_;
  time_point last_event_;
  time_point last_check_;
  time_point last_cooling_;
  std::uint64_t cooled_in_turn_ = 0;
  int hot_pollers_ = 0;
};

inline loop_core& core_of(scheduler& loop) noexcept { return static_cast<loop_core&>(loop); }

}  // namespace rdmio::detail
