// The GPUs' own thread, which runs each stream's tasks when they are due.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

using stream_kind = work_scope::kind;

/// The legacy stream and the blocking streams of its context wait for each other.
bool waits_for(const work_scope& waiter, const work_scope& other) {
  if (waiter.owner != other.owner) return false;
  return waiter.type == stream_kind::whole_context || waiter.stream_id == other.stream_id ||
         (waiter.type == stream_kind::legacy && other.type == stream_kind::blocking) ||
         (waiter.type == stream_kind::blocking && other.type == stream_kind::legacy);
}

/// Of the streams that could go on, the one that is due first.
stream_state* next_stream(machine& m) {
  stream_state* first = nullptr;
  for (auto& [id, each] : m.streams) {
    if (each.tasks.empty()) continue;
    const task& head = each.tasks.front();
    if (head.due == time_point::max() || (head.is_copy && m.copies_held) ||
        is_busy(m, each.scope, head.serial - 1))
      continue;
    if (first == nullptr || head.due < first->tasks.front().due) first = &each;
  }
  return first;
}

void execute(const task& work) {
  for (const movement& each : work.moves) {
    if (each.from != nullptr) {
      std::memmove(each.to, each.from, each.size);
    } else {
      std::memset(each.to, each.byte, each.size);
    }
  }
}

[[noreturn]] void run_tasks() {
  session s;
  for (;;) {
    stream_state* const next = next_stream(s.m);
    if (next == nullptr) {
      s.m.work_added.wait(s.lock);
    } else if (const time_point due = next->tasks.front().due; due > time_point::clock::now()) {
      s.m.work_added.wait_until(s.lock, due);
    } else {
      const task& work = next->tasks.front();
      s.m.executing = true;
      s.lock.unlock();
      execute(work);
      s.lock.lock();
      s.m.executing = false;
      next->tasks.pop_front();
      if (next->destroyed && next->tasks.empty())
        s.m.streams.erase(std::uint64_t{next->scope.stream_id});
      s.m.work_done.notify_all();
    }
  }
}

/// The thread takes none of the program's signals.
void start_worker() {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::sigdelset(&all, SIGSEGV);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(run_tasks).detach();
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool touches(const task& work, const std::byte* storage, std::size_t size) {
  return std::ranges::any_of(work.moves, [&](const movement& each) {
    const auto overlaps = [&](const std::byte* start) {
      return start != nullptr && start < storage + size && storage < start + each.size;
    };
    return overlaps(each.to) || overlaps(each.from);
  });
}

}  // namespace

stream_state& new_stream(machine& m, const context_state& owner, stream_kind type) {
  stream_state& made = m.streams[++m.last_serial];
  made.scope = {&owner, type, m.last_serial};
  return made;
}

stream_state& stream_of(machine& m, stream handle, const context_state& owner) {
  const auto id = reinterpret_cast<std::uintptr_t>(handle);
  if (id > per_thread_stream) {
    const auto found = m.streams.find(id);
    if (found == m.streams.end() || found->second.destroyed) misuse("not a stream");
    return found->second;
  }
  static auto& defaults = *new std::map<std::pair<const context_state*, int>, stream_state*>;
  const bool per_thread = id == per_thread_stream;
  stream_state*& known = defaults[{&owner, per_thread ? ::gettid() : 0}];
  if (known == nullptr) {
    known = &new_stream(m, owner, per_thread ? stream_kind::blocking : stream_kind::legacy);
    known->permanent = true;
  }
  return *known;
}

void enqueue(machine& m, stream_state& on, task work) {
  if (on.capture || m.now.of_gpu[on.scope.owner->gpu].crashed) return;
  if (!std::exchange(m.has_worker, true)) start_worker();
  work.serial = ++m.last_serial;
  on.tasks.push_back(std::move(work));
  m.work_added.notify_one();
}

time_point random_start(machine& m) {
  return time_point::clock::now() + std::chrono::microseconds(m.random() % (m.now.delay + 1));
}

bool is_busy(const machine& m, const work_scope& scope, std::uint64_t last_serial) {
  return std::ranges::any_of(m.streams, [&](const auto& entry) {
    const stream_state& each = entry.second;
    return !each.tasks.empty() && each.tasks.front().serial <= last_serial &&
           waits_for(scope, each.scope);
  });
}

void wait_for(session& s, work_scope scope) {
  const std::uint64_t last = s.m.last_serial;
  s.m.work_done.wait(s.lock, [&] { return !is_busy(s.m, scope, last); });
}

void wait_until_unused(session& s, const std::byte* storage, std::size_t size) {
  s.m.work_done.wait(s.lock, [&] {
    bool unused = true;
    for (const auto& [id, each] : s.m.streams) {
      for (const task& work : each.tasks) {
        if (!touches(work, storage, size)) continue;
        if (work.is_copy) misuse("memory was freed, unmapped or unlocked with a copy pending");
        unused = false;
      }
    }
    return unused;
  });
}

}  // namespace fake_cuda
