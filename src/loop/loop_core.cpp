#include "loop/loop_core.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

/// Operations that one task may complete at once before it is made to yield.
constexpr int task_budget = 511;

/// The most idle turns between looks at the clock. A turn with work counts for several.
constexpr int longest_stride = 256;
constexpr int busy_turn_weight = 16;
constexpr duration look_interval = 20us;

/// After an event, a spinning loop asks epoll on every turn for this long; later only now and then.
constexpr duration event_afterglow = 100us;
constexpr duration quiet_check_interval = 100us;

constexpr int most_catch_up_rounds = 64;

/// Spinning only delays a peer that shares our core, and is wasted on rare messages. So after this
/// many spins in a row that ended in sleep, an adaptive loop spins only before every so many
/// sleeps.
constexpr unsigned most_fruitless_spins = 4;
constexpr unsigned spin_retry_interval = 16;

/// This many idle pollers may stay hot, but only for so many rounds of cooling beside one that
/// works, whose latency they add to.
constexpr int always_hot = 4;
constexpr int idle_rounds_beside_work = 10;
constexpr duration cooling_interval = 1ms;
/// With many busy connections a turn is long, and one that has had no work in it is not idle.
/// Waking it would cost as much as hundreds of polls.
constexpr std::uint64_t least_turns_to_cool = 64;

[[noreturn]] void refuse_inherited_loop() {
  throw std::logic_error(
      "rdmio: this loop was made before a fork, and is the parent's (make a new one)");
}

/// The child of a task that forks is stopped as soon as that task suspends.
const child_hook ending_the_turn([](const fork_guard& /*held*/) {
  if (running_loop != nullptr) running_loop->give_way();
});

}  // namespace

thread_local constinit loop_core* running_loop = nullptr;

scheduler* scheduler::current() noexcept { return running_loop; }

scheduler& scheduler::choose(scheduler* preferred) {
  if (preferred != nullptr) return *preferred;
  if (running_loop != nullptr) return *running_loop;
  throw std::logic_error(
      "rdmio: this operation belongs to no loop; start it from a task or a callback");
}

void scheduler::report(std::exception_ptr thrown) noexcept {
  core_of(*this).keep_for_caller(std::move(thrown));
}

bool scheduler::has_waiting_write(request_id request) noexcept {
  const list<request_tie>& ties = ties_of(request);
  for (const request_tie* each = ties.first(); each != nullptr; each = ties.after(*each)) {
    if (each->request == request && each->dropped.call == nullptr) return true;
  }
  return false;
}

void scheduler::drop_ties(const request_tie& cancelled_write) noexcept {
  const list<request_tie>& ties = ties_of(cancelled_write.request);
  list<request_tie> dropped;
  for (request_tie* next = ties.after(cancelled_write); next != nullptr;) {
    request_tie& each = *std::exchange(next, ties.after(*next));
    if (each.request == cancelled_write.request && each.connection == cancelled_write.connection &&
        each.dropped.call != nullptr)
      dropped.steal(each);
  }
  while (!dropped.empty()) dropped.pop_front().dropped();
}

class loop_core::running_scope {
 public:
  explicit running_scope(loop_core& loop) : loop_(loop), outer_(running_loop) {
    if (loop.inherited()) refuse_inherited_loop();
    if (loop_core** runner = nullptr;
        !loop.runner_.compare_exchange_strong(runner, &running_loop)) {
      throw std::logic_error(
          runner == &running_loop
              ? "rdmio: a loop cannot be run from inside itself"
              : "rdmio: another thread is running this loop (give each thread its own, "
                "or hand work over with handle().post)");
    }
    running_loop = &loop;
    // A budget is only for its own loop's tasks.
    if (outer_ != nullptr) outer_->give_way();
  }
  running_scope(const running_scope&) = delete;
  ~running_scope() {
    // What is sent from outside is the first of a turn again.
    ++loop_.turn_number_;
    loop_.give_way();
    loop_.runner_.store(nullptr, std::memory_order_release);
    running_loop = outer_;
  }

 private:
  loop_core& loop_;
  loop_core* outer_;
};

loop_core::loop_core(loop_options options)
    : options_(std::move(options)), inbox_(std::make_shared<inbox>()) {
  // The event only ends a sleep: every turn looks at the inbox anyway.
  inbox_watch_
      .start(reactor_, inbox_->fd(), EPOLLIN, continuation::to<&inbox::acknowledge>(inbox_.get()))
      .value();
}

loop_core::~loop_core() {
  while (!services_.empty()) services_.pop_back();
}

void loop_core::shut_down() noexcept {
  inbox_watch_.stop();
  inbox_->close();
  // The card must be quiet before a task's buffers go. A task's destructor can add to either list.
  while (!dependents_.empty() || !detached_.empty()) {
    if (!dependents_.empty()) {
      dependents_.pop_front().loop_ending();
    } else {
      const std::unique_ptr<detached> unfinished(&detached_.pop_front());
    }
  }
}

template <class Done>
void loop_core::run(Done done) {
  rethrow_reported();
  countdown_ = 0;
  worked_since_look_ = true;
  for (;;) {
    // Apart from the idle turns, so that a busy one pays nothing for those.
    while (turn()) [[likely]] {
      if (done()) [[unlikely]]
        return;
      rethrow_reported();
    }
    bool spinning = false;
    do {
      if (done()) return;
      spinning = !wants_to_sleep();
      if (!spinning) block();
    } while (!turn());
    if (done()) return;
    if (spinning) fruitless_spins_ = 0;
    rethrow_reported();
  }
}

void loop_core::run_until(operation_node& first, const bool& done) {
  const running_scope scope(*this);
  make_ready(first);
  run([&] { return done && !thrown_ && log_.empty(); });
}

void loop_core::run_while_busy() {
  const running_scope scope(*this);
  run([&] {
    return !thrown_ &&
           (std::exchange(stop_requested_, false) || (detached_.empty() && ready_.empty()));
  });
}

bool loop_core::poll_once() {
  const running_scope scope(*this);
  // The host may have slept, or polls rarely.
  countdown_ = 0;
  last_check_ = {};
  if (std::exchange(host_may_sleep_, false)) ++wake_ups_;
  const bool worked = turn();
  rethrow_reported();
  return worked;
}

bool loop_core::arm_for_host() {
  host_may_sleep_ = false;
  if (runner_ != nullptr || thrown_ || !arm()) return false;
  const time_point deadline = timers_.next_deadline();
  if (deadline != time_point::max()) {
    const duration left = deadline - now();
    if (left <= duration::zero()) return false;
    reactor_.wake_within(left);
  }
  host_may_sleep_ = true;
  return true;
}

[[gnu::always_inline]] inline bool loop_core::turn() {
  ++turn_number_;
  bool worked = poll_hot();
  // It counts as a turn with work until it has proved idle.
  countdown_ -= busy_turn_weight;
  if (countdown_ < 0) [[unlikely]]
    worked |= look_outside();
  if (inbox_->pending()) [[unlikely]] {
    inbox_->run(*this);
    if (inherited()) refuse_inherited_loop();
    worked = true;
  }
  worked |= run_ready();
  worked |= flush();
  if (worked) {
    worked_since_look_ = true;
  } else {
    countdown_ += busy_turn_weight - 1;
  }
  return worked;
}

[[gnu::always_inline]] inline bool loop_core::poll_hot() {
  if (!pollers_.has_one()) [[unlikely]]
    return !pollers_.empty() && poll_several();
  poller& source = pollers_.front();
  if (!source.poll()) [[unlikely]]
    return false;
  source.worked_lately = true;
  return true;
}

[[gnu::noinline]] bool loop_core::poll_several() {
  bool worked = false;
  // Polling may take any poller off the list, so the ones still to visit wait on a list of their
  // own.
  list<poller> unvisited;
  unvisited.append(pollers_);
  while (!unvisited.empty()) {
    poller& source = unvisited.pop_front();
    pollers_.push_back(source);
    if (const poller* const next = unvisited.first()) {
      __builtin_prefetch(next->watched);
      __builtin_prefetch(unvisited.after(*next));
    }
    if (source.poll()) worked = source.worked_lately = true;
  }
  return worked;
}

[[gnu::always_inline]] inline void loop_core::run_one(operation_node& finished) {
  budget_ = task_budget;
  finished.next();
  running_ = {};
  if (budget_ < 0) [[unlikely]] {
    if (inherited()) refuse_inherited_loop();
    // A task that has yielded, willingly or not, may have taken long.
    countdown_ = 0;
  }
}

[[gnu::always_inline]] inline bool loop_core::run_ready() {
  if (ready_.empty()) [[unlikely]]
    return false;
  if (ready_.has_one()) [[likely]] {
    run_one(ready_.pop_front());
  } else {
    run_several();
  }
  return true;
}

/// What becomes ready meanwhile waits for the next turn.
[[gnu::noinline]] void loop_core::run_several() {
  list<operation_node> batch;
  batch.append(ready_);
  while (!batch.empty()) run_one(batch.pop_front());
}

[[gnu::always_inline]] inline bool loop_core::flush() {
  if (flushers_.empty()) [[likely]]
    return false;
  flush_all();
  return true;
}

[[gnu::noinline]] void loop_core::flush_all() {
  do {
    flushers_.pop_front().flush_turn();
  } while (!flushers_.empty());
}

bool loop_core::look_outside() {
  const time_point moment = now();
  const bool replaced_clock = options_.clock != nullptr;
  const bool eventful = moment - last_event_ < event_afterglow;
  bool worked = false;
  const bool due = timers_.next_deadline() <= moment;
  if (replaced_clock || eventful || due || moment - last_check_ >= quiet_check_interval) {
    worked = check_descriptors(moment, false);
  }
  if (due) {
    // Input before timers: after a pause, a reply that has arrived beats its deadline.
    for (int left = most_catch_up_rounds; left > 0 && reactor_.may_have_more(); --left)
      reactor_.dispatch(false);
    worked |= poll_hot();
    worked |= timers_.expire(moment);
  }
  if (moment - last_cooling_ >= cooling_interval &&
      turn_number_ - cooled_in_turn_ >= least_turns_to_cool) {
    last_cooling_ = moment;
    cooled_in_turn_ = turn_number_;
    cool_idle_pollers();
  }

  const bool slow_turns = moment - last_look_ > look_interval;
  stride_ = replaced_clock || eventful || slow_turns || worked
                ? 1
                : std::min(2 * stride_, longest_stride);
  countdown_ = stride_ - 1;
  last_look_ = moment;
  if (std::exchange(worked_since_look_, false) || worked) last_work_ = moment;
  return worked;
}

bool loop_core::check_descriptors(time_point moment, bool wait) {
  const bool any = reactor_.dispatch(wait);
  last_check_ = wait ? now() : moment;
  if (any) last_event_ = last_check_;
  return any;
}

bool loop_core::cool(poller& source) {
  source.arm();
  source.unlink();
  // Work that came before the arming raises no event.
  if (!source.poll()) return true;
  heat(source);
  return false;
}

void loop_core::cool_idle_pollers() {
  int hot = 0;
  bool any_worked = false;
  for (poller* source = pollers_.first(); source != nullptr; source = pollers_.after(*source)) {
    ++hot;
    any_worked |= source->worked_lately;
  }
  hot_pollers_ = hot;
  list<poller> idle;
  for (poller* source = pollers_.first(); source != nullptr;) {
    poller& visited = *std::exchange(source, pollers_.after(*source));
    const bool worked = std::exchange(visited.worked_lately, false);
    visited.idle_rounds = worked ? 0 : visited.idle_rounds + (any_worked ? 1 : 0);
    if (worked || (hot <= always_hot && visited.idle_rounds < idle_rounds_beside_work)) continue;
    visited.unlink();
    idle.push_back(visited);
  }
  while (!idle.empty()) cool(idle.front());
}

bool loop_core::arm() {
  while (!pollers_.empty()) {
    if (!cool(pollers_.front())) return false;
  }
  return !flush() && ready_.empty() && inbox_->arm();
}

inline bool loop_core::wants_to_sleep() const noexcept {
  if (options_.clock != nullptr || options_.wait == wait_mode::sleep) return true;
  if (options_.wait == wait_mode::spin) return false;
  if (fruitless_spins_ >= most_fruitless_spins && fruitless_spins_ % spin_retry_interval != 0)
    return true;
  return !worked_since_look_ && last_look_ - last_work_ >= options_.spin_time;
}

void loop_core::block() {
  countdown_ = 0;
  if (!arm()) return;
  const time_point deadline = timers_.next_deadline();
  duration nap = duration::max();
  if (options_.clock != nullptr) {
    // Time must not jump past an event that arming has just raised.
    if (reactor_.dispatch(false)) return;
    nap = options_.clock->idle_until(deadline);
  } else if (deadline != time_point::max()) {
    nap = deadline - now();
  }
  if (nap <= duration::zero()) return;
  if (nap != duration::max()) reactor_.wake_within(nap);
  ++fruitless_spins_;
  ++wake_ups_;
  check_descriptors({}, true);
  // The events have been handled; what they made ready should not wait behind another epoll call.
  if (!ready_.empty() && timers_.next_deadline() > last_check_) countdown_ = busy_turn_weight;
}

void loop_core::keep_for_caller(std::exception_ptr thrown) noexcept {
  if (thrown_) {
    had_memory([&] { thrown_later_.push_back(std::move(thrown)); });
  } else {
    thrown_ = std::move(thrown);
  }
}

inline void loop_core::rethrow_reported() {
  if (!thrown_) [[likely]]
    return;
  const std::exception_ptr first = std::exchange(thrown_, nullptr);
  if (!thrown_later_.empty()) {
    thrown_ = std::move(thrown_later_.front());
    thrown_later_.pop_front();
  }
  std::rethrow_exception(first);
}

}  // namespace rdmio::detail
