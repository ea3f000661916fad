#include "meter.hpp"

#include <rdma/rdma_cma.h>
#include <valgrind/callgrind.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <thread>

namespace meter {
namespace {

using namespace std::chrono_literals;

constexpr auto time_per_poll = 1us;
constexpr auto time_per_look = 20ns;
/// Simulated time that is enough for anything posted.
constexpr auto time_to_finish = 2ms;

rdmio::sim::fabric* card = nullptr;
ibv_context_ops simulated;
std::chrono::nanoseconds elapsed = 1s;
bool counting = false;
reading seen;

void toggle() {
  counting = !counting;
  CALLGRIND_TOGGLE_COLLECT;
}

class pause {
 public:
  pause() : was_counting_(counting) {
    if (was_counting_) toggle();
  }
  pause(const pause&) = delete;
  ~pause() {
    if (was_counting_) toggle();
  }

 private:
  bool was_counting_;
};

template <auto Call, class... Arguments>
auto uncounted(Arguments... arguments) {
  const pause paused;
  return (simulated.*Call)(arguments...);
}

int poll_finished_card(ibv_cq* queue, int room, ibv_wc* completions) {
  const pause paused;
  elapsed += time_per_poll;
  card->run_for(time_to_finish);
  const int count = simulated.poll_cq(queue, room, completions);
  ++seen.polls;
  if (count == 0) ++seen.empty_polls;
  return count;
}

timespec look_at_clock() {
  elapsed += time_per_look;
  // While connecting, the loop has no queue to poll yet.
  if (card != nullptr && !counting) {
    elapsed += time_per_poll;
    card->run_for(time_per_poll);
  }
  return {.tv_sec = elapsed / 1s, .tv_nsec = (elapsed % 1s).count()};
}

void attach_to(ibv_context& device) {
  device.ops.poll_cq = poll_finished_card;
  device.ops.post_send = uncounted<&ibv_context_ops::post_send>;
  device.ops.post_recv = uncounted<&ibv_context_ops::post_recv>;
  device.ops.post_srq_recv = uncounted<&ibv_context_ops::post_srq_recv>;
  device.ops.req_notify_cq = uncounted<&ibv_context_ops::req_notify_cq>;
  device.ops.alloc_mw = uncounted<&ibv_context_ops::alloc_mw>;
  device.ops.dealloc_mw = uncounted<&ibv_context_ops::dealloc_mw>;
}

void note_allocation() {
  if (counting) ++seen.allocations;
}

}  // namespace

attachment::attachment(rdmio::sim::fabric& fabric) {
  // Locks show as atomic instructions, which glibc leaves out until there has been a second thread.
  std::thread([] {}).join();

  card = &fabric;
  ibv_context** const devices = ::rdma_get_devices(nullptr);
  simulated = devices[0]->ops;
  attach_to(*devices[0]);
  ::rdma_free_devices(devices);
}

attachment::~attachment() { card = nullptr; }

void start() {
  seen = {};
  CALLGRIND_START_INSTRUMENTATION;
  toggle();
}

reading stop() {
  toggle();
  CALLGRIND_DUMP_STATS;
  return seen;
}

}  // namespace meter

// NOLINTBEGIN(bugprone-reserved-identifier,readability-*): these replace the libraries'
extern "C" {

void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
ibv_context* __real_ibv_open_device(ibv_device* device);

ibv_context* __wrap_ibv_open_device(ibv_device* device) {
  ibv_context* const opened = __real_ibv_open_device(device);
  if (opened != nullptr) meter::attach_to(*opened);
  return opened;
}

void* malloc(std::size_t size) noexcept {
  meter::note_allocation();
  return __libc_malloc(size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  meter::note_allocation();
  return __libc_memalign(alignment, size);
}

int clock_gettime(clockid_t, timespec* time) noexcept {
  *time = meter::look_at_clock();
  return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-*)
