#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_cuda/state.hpp"

using namespace fake_cuda;

namespace {

const context_state& context_of(machine& m, const void* memory) {
  auto* const found = range_holding(m, address_of(memory));
  const auto* const mapped =
      found != nullptr ? mapping_holding(found->second, address_of(memory)) : nullptr;
  if (mapped == nullptr) misuse("not a GPU's memory");
  const context_state* const owner = found->second.owner;
  return owner != nullptr ? *owner : primary_context(m, mapped->second.memory->gpu);
}

std::byte* device_bytes(machine& m, const void* memory, std::size_t size) {
  context_of(m, memory);
  return storage_for(m, address_of(memory), size);
}

void launch(machine& m, void* handle, const void* memory, movement work, long delay) {
  const time_point due =
      delay < 0 ? time_point::max() : time_point::clock::now() + std::chrono::microseconds(delay);
  enqueue(m, stream_of(m, static_cast<stream>(handle), context_of(m, memory)),
          {{work}, false, due});
}

void wait_until_still(session& s) {
  s.m.work_done.wait(s.lock, [&] { return !s.m.executing; });
}

}  // namespace

void fake_cuda_set(const char* settings) { apply(session().m, settings); }

void fake_cuda_reset() {
  fake_cuda_hold_copies(0);
  fake_cuda_release_kernels();
  fake_cuda_finish();
  const session s;
  restore_settings(s.m);
  for (auto& [name, count] : s.m.calls) count = 0;
  s.m.blocking_calls.clear();
}

void* fake_cuda_allocate(int gpu, size_t size) {
  const session s;
  initialise();
  address start = 0;
  allocate(s.m, &start, size, address_range::kind::plain, primary_context(s.m, gpu));
  return reinterpret_cast<void*>(start);
}

void fake_cuda_free(void* memory) {
  session s;
  if (memory != nullptr) free_allocation(s, address_of(memory));
}

void fake_cuda_peek(void* host, const void* memory, size_t size) {
  if (size != 0) std::memcpy(host, device_bytes(session().m, memory, size), size);
}

void fake_cuda_poke(void* memory, const void* host, size_t size) {
  if (size != 0) std::memcpy(device_bytes(session().m, memory, size), host, size);
}

void* fake_cuda_stream(int gpu, int non_blocking) {
  const session s;
  initialise();
  const auto type = non_blocking != 0 ? work_scope::kind::non_blocking : work_scope::kind::blocking;
  stream_state& made = new_stream(s.m, primary_context(s.m, gpu), type);
  made.permanent = true;
  return reinterpret_cast<void*>(made.scope.stream_id);
}

void fake_cuda_launch_fill(void* stream, void* memory, int byte, size_t size, long delay) {
  const session s;
  launch(s.m, stream, memory, {device_bytes(s.m, memory, size), nullptr, size, byte}, delay);
}

void fake_cuda_launch_read(void* stream, void* host, const void* memory, size_t size, long delay) {
  const session s;
  launch(s.m, stream, memory,
         {static_cast<std::byte*>(host), device_bytes(s.m, memory, size), size}, delay);
}

void fake_cuda_release_kernels() {
  const session s;
  for (auto& [id, each] : s.m.streams) {
    for (task& work : each.tasks) {
      if (work.due == time_point::max()) work.due = {};
    }
  }
  s.m.work_added.notify_one();
}

void fake_cuda_hold_copies(int on) {
  session s;
  s.m.copies_held = on != 0;
  if (on != 0) wait_until_still(s);
  s.m.work_added.notify_one();
}

void fake_cuda_finish() {
  session s;
  s.m.work_done.wait(s.lock, [&] {
    return std::ranges::all_of(s.m.streams, [](auto& each) { return each.second.tasks.empty(); });
  });
}

void fake_cuda_fail(const char* function, long nth, int code) {
  const session s;
  s.m.now.failures.push_back(
      {function, nth, code != 0 ? static_cast<status>(code) : unknown_error});
}

void fake_cuda_stop_failing() { session().m.now.failures.clear(); }

void fake_cuda_crash(int gpu) {
  session s;
  wait_until_still(s);
  s.m.now.of_gpu.at(gpu).crashed = true;
  for (auto& [id, each] : s.m.streams) {
    if (each.scope.owner->gpu == gpu) each.tasks.clear();
  }
  s.m.work_done.notify_all();
}

long fake_cuda_calls(const char* function) {
  const session s;
  long total = 0;
  for (const auto& [name, count] : s.m.calls) {
    if (name == function || std::strcmp(function, "*") == 0) total += count;
  }
  return total;
}

long fake_cuda_running_copies() {
  const session s;
  long total = 0;
  for (const auto& [id, each] : s.m.streams) {
    for (const task& work : each.tasks) total += work.is_copy ? std::ssize(work.moves) : 0;
  }
  return total;
}

size_t fake_cuda_used_bytes(int gpu) { return session().m.used.at(gpu); }

size_t fake_cuda_locked_bytes() {
  const session s;
  std::size_t total = 0;
  for (const auto& [start, size] : s.m.locked) total += size;
  return total;
}

long fake_cuda_live_objects() {
  const session s;
  const long streams = std::ranges::count_if(
      s.m.streams, [](auto& each) { return !each.second.permanent && !each.second.destroyed; });
  return streams + std::ssize(s.m.events) + std::ssize(s.m.ranges) + std::ssize(s.m.handles) +
         std::ssize(s.m.locked);
}

const char* fake_cuda_blocking_call(int thread_id) {
  const session s;
  const auto found = s.m.blocking_calls.find(thread_id != 0 ? thread_id : ::gettid());
  return found != s.m.blocking_calls.end() ? found->second : nullptr;
}
