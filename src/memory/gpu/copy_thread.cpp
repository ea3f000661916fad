#include "memory/gpu/copy_thread.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "loop/workers.hpp"
#include "memory/buffer_chunk.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

/// A batch is reported whole, so a longer one would keep the transport waiting.
constexpr std::size_t enough_for_batch = std::size_t{512} << 10;

bool destinations_overlap(std::vector<gpu_copy> copies) {
  std::ranges::sort(copies, {}, &gpu_copy::to);
  const auto crosses = [](const gpu_copy& one, const gpu_copy& next) {
    return static_cast<std::size_t>(next.to - one.to) < one.size;
  };
  return std::ranges::adjacent_find(copies, crosses) != copies.end();
}

/// Of two copies with one destination the later must win, and a batch keeps no order.
result<std::unique_ptr<gpu_event>> start_in_order(copy_stream& stream,
                                                  const std::vector<gpu_copy>& copies) {
  if (copies.size() == 1 || !destinations_overlap(copies)) return stream.start(copies);
  result<std::unique_ptr<gpu_event>> end;
  for (auto next = copies.begin(); next != copies.end() && end; ++next)
    end = stream.start({next, 1});
  return end;
}

}  // namespace

copy_thread::copy_thread(gpu& device, remote_call& on_progress, bool has_thread)
    : gpu_(device), on_progress_(on_progress) {
  if (!has_thread) return;
  const signals_blocked for_new_thread;
  thread_ = std::thread([this] {
    while (wait_for_orders()) step();
    directions_ = {};
  });
}

copy_thread::~copy_thread() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void copy_thread::take(order_list& orders) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    incoming_.splice(incoming_.end(), orders);
  }
  wake_.notify_one();
}

void copy_thread::step() noexcept {
  sort_incoming();
  for (direction& way : directions_) {
    if (!way.due.empty()) start_batch(way);
    check_copies(way);
  }
  check_fences();
}

/// The driver has no descriptor to wait on. So this spins through a copy's usual time, and then
/// sleeps for a part of the time that it has waited.
bool copy_thread::wait_for_orders() noexcept {
  const auto all = [this](order_list direction::* orders) {
    return std::ranges::all_of(directions_, &order_list::empty, orders);
  };
  const auto is_called = [this] { return stopping_ || !incoming_.empty(); };
  const duration waited = std::chrono::steady_clock::now() - last_change_;
  if (all(&direction::due) && waited < 100us) std::this_thread::yield();
  std::unique_lock lock(mutex_);
  if (all(&direction::due) && waited >= 100us) {
    if (fences_.empty() && all(&direction::running)) {
      wake_.wait(lock, is_called);
    } else {
      wake_.wait_for(lock, std::min<duration>(waited / 8, 1ms), is_called);
    }
  }
  return !stopping_;
}

result<void> copy_thread::open() noexcept {
  for (direction& way : directions_) {
    if (way.stream) continue;
    if (auto opened = assign(way.stream, gpu_.open_stream()); !opened) return opened;
  }
  is_open_ = true;
  return {};
}

void copy_thread::sort_incoming() noexcept {
  order_list fresh;
  {
    const std::scoped_lock lock(mutex_);
    fresh.swap(incoming_);
  }
  if (!fresh.empty()) last_change_ = std::chrono::steady_clock::now();
  while (!fresh.empty()) {
    gpu_order& next = *fresh.front();
    const result<void> step = open();
    if (step && (next.fence || !next.copies.empty())) {
      order_list& line = next.fence ? fences_ : directions_[next.into_gpu ? 1 : 0].due;
      line.splice(line.end(), fresh, fresh.begin());
      continue;
    }
    finish(fresh, std::next(fresh.begin()), step);
  }
}

void copy_thread::start_batch(direction& way) noexcept {
  order_list batch;
  std::size_t size = 0;
  while (!way.due.empty() && size < enough_for_batch) {
    gpu_order& next = *way.due.front();
    if (!next.claim(gpu_order::stage::running)) {
      way.due.pop_front();
      continue;
    }
    for (buffer_chunk* const each : next.staging) each->lock_for(gpu_);
    for (const gpu_copy& each : next.copies) size += each.size;
    batch.splice(batch.end(), way.due, way.due.begin());
  }
  if (batch.empty()) return;
  const auto started = or_out_of_memory([&]() -> result<void> {
    if (auto opened = open(); !opened) return opened;
    std::vector<gpu_copy> copies;
    for (const auto& each : batch)
      copies.insert(copies.end(), each->copies.begin(), each->copies.end());
    return assign(batch.back()->end, start_in_order(*way.stream, copies));
  });
  if (!started) return finish(batch, batch.end(), started);
  way.running.splice(way.running.end(), batch);
  last_change_ = std::chrono::steady_clock::now();
}

void copy_thread::check_copies(direction& way) noexcept {
  while (!way.running.empty()) {
    const auto last =
        std::ranges::find_if(way.running, [](const auto& each) { return each->end != nullptr; });
    const auto passed = (*last)->end->has_passed();
    if (!passed) {
      // That waits for whatever still runs.
      way.stream.reset();
      return finish(way.running, way.running.end(), failure(passed.error()));
    }
    if (!*passed) return;
    finish(way.running, std::next(last), {});
  }
}

void copy_thread::check_fences() noexcept {
  for (auto next = fences_.begin(); next != fences_.end();) {
    const auto each = next++;
    const auto passed = (*each)->is_done() ? true : (*each)->fence->has_passed();
    if (passed && !*passed) continue;
    fences_.splice(fences_.begin(), fences_, each);
    finish(fences_, std::next(each), passed ? result<void>() : failure(passed.error()));
  }
}

/// Ends the orders before `end`.
void copy_thread::finish(order_list& from, order_list::iterator end,
                         const result<void>& outcome) noexcept {
  for (; from.begin() != end; from.pop_front()) {
    gpu_order& ended = *from.front();
    ended.end.reset();
    ended.claim(gpu_order::stage::running);
    if (ended.is_done()) continue;
    ended.outcome = outcome;
    ended.reached.store(gpu_order::stage::done, std::memory_order_release);
    ended.reached.notify_all();
  }
  last_change_ = std::chrono::steady_clock::now();
  on_progress_.request();
}

}  // namespace rdmio::detail
