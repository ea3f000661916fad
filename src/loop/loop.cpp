#include <rdmio/loop.hpp>

#include "loop/loop_core.hpp"
#include "loop/spawned_task.hpp"

namespace rdmio {
namespace detail {

loop_core& core_of(loop& owner) noexcept { return *owner.core_; }

bool sleep_operation::start(const start_context& context) noexcept {
  if (context.stopped()) return refuse(context.stop);
  if (delay_ <= duration::zero()) {
    loop_.give_way();
    wake();
  } else {
    timer_.start(loop_, delay_, continuation::to<&sleep_operation::wake>(this));
  }
  return false;
}

void sleep_operation::cancel(errc why) noexcept {
  if (!timer_.running()) return;
  timer_.stop();
  fail(loop_, why);
}

namespace {

/// Starts the operation that `run` waits for from inside the loop, and notes its end.
class main_operation : public operation_node {
 public:
  using starter = bool (*)(operation_node&, const start_context&);

  main_operation(scheduler& loop, operation_node& work, starter start) noexcept
      : loop_(loop), work_(work), start_(start) {
    next = continuation::to<&main_operation::begin>(this);
  }

  const bool& done() const noexcept { return done_; }

 private:
  void begin() {
    work_.next = continuation::to<&main_operation::end>(this);
    if (start_(work_, {.loop = &loop_, .from = {this}})) end();
  }

  void end() noexcept { done_ = true; }

  scheduler& loop_;
  operation_node& work_;
  starter start_;
  bool done_ = false;
};

}  // namespace
}  // namespace detail

using direction = detail::descriptor_operation::direction;

bool loop_handle::post(std::move_only_function<void()> work) const {
  return inbox_ && inbox_->post(std::move(work));
}

loop::loop() : loop(loop_options{}) {}
loop::loop(const loop_options& options) : core_(std::make_unique<detail::loop_core>(options)) {}

loop::~loop() {
  if (core_->inherited()) {
    static_cast<void>(core_.release());
  } else {
    core_->shut_down();
  }
}

void loop::run_until(detail::operation_node& work, starter start) {
  detail::main_operation awaited(*core_, work, start);
  core_->run_until(awaited, awaited.done());
}

void loop::run() { core_->run_while_busy(); }
void loop::stop() noexcept { core_->request_stop(); }

void loop::spawn_task(task<> work, bool at_once) {
  auto spawned = std::make_unique<detail::spawned_task>(*core_, std::move(work), nullptr, errc{});
  detail::spawned_task& added = *spawned;
  core_->adopt(std::move(spawned));
  if (at_once) added.start_now();
}

detail::sleep_operation loop::sleep(detail::any_duration delay) noexcept {
  return {*core_, delay.value};
}
detail::sleep_operation loop::yield() noexcept { return sleep(duration::zero()); }
detail::descriptor_operation loop::readable(int fd) noexcept {
  return {*core_, fd, direction::read};
}
detail::descriptor_operation loop::writable(int fd) noexcept {
  return {*core_, fd, direction::write};
}

time_point loop::now() const { return core_->now(); }
loop_handle loop::handle() const noexcept { return loop_handle(core_->shared_inbox()); }

bool loop::poll() { return core_->poll_once(); }
bool loop::arm() { return core_->arm_for_host(); }
int loop::fd() const noexcept { return core_->io().fd(); }

}  // namespace rdmio
