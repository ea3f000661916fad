#include <rdmio/loop.hpp>
#include <rdmio/task_group.hpp>

#include "connection/connection_core.hpp"
#include "connection/stats/stats_registry.hpp"
#include "loop/loop_core.hpp"
#include "loop/spawned_task.hpp"
#include "memory/block_pool.hpp"
#include "memory/locked_budget.hpp"
#include "memory/pin_cache.hpp"
#include "memory/registrar.hpp"

namespace rdmio {
namespace detail {

loop_core& core_of(loop& owner) noexcept { return *owner.core_; }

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

task_group::task_group(loop& owner) noexcept : task_group(detail::core_of(owner)) {}

loop::loop() : loop(loop_options{}) {}
loop::loop(const loop_options& options) : core_(std::make_unique<detail::loop_core>(options)) {}

loop::~loop() {
  if (core_->inherited()) {
    static_cast<void>(core_.release());
  } else {
    core_->shut_down();
  }
}

detail::scheduler& loop::scheduler() noexcept { return *core_; }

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
  return core_->sleep(delay.value);
}
detail::sleep_operation loop::yield() noexcept { return core_->yield(); }
detail::descriptor_operation loop::readable(int fd) noexcept { return core_->readable(fd); }
detail::descriptor_operation loop::writable(int fd) noexcept { return core_->writable(fd); }

loop_stats loop::stats() {
  using namespace detail;
  loop_stats all = core_->use<stats_registry>().count();
  all.wake_ups = core_->wake_ups();
  block_pool::count_all(*core_, all);
  const pin_cache::counters cache = core_->use<pin_cache>().counts();
  all.cache_hits = cache.hits;
  all.cache_misses = cache.misses;
  all.cache_bytes = cache.bytes;
  all.process_pinned_bytes = locked_share::used() + registration::bytes_outside_pools();
  all.process_registrations = registration::count();
  all.process_gpu_dmabufs = registration::count_by_dmabuf();
  all.process_gpu_peer_memory = registration::count_by_peer_memory();
  return all;
}

time_point loop::now() const { return core_->now(); }
loop_handle loop::handle() const noexcept { return core_->handle(); }

bool loop::poll() { return core_->poll_once(); }
bool loop::arm() { return core_->arm_for_host(); }
int loop::fd() const noexcept { return core_->io().fd(); }

}  // namespace rdmio
