#include "memory/gpu/gpu_copier.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "loop/workers.hpp"

namespace rdmio::detail {

void order_dropper::operator()(loop_order* dropped) const noexcept {
  dropped->on_done.reset();
  if (dropped->claim(gpu_order::stage::done)) copier->progress_.request();
}

gpu_copier::gpu_copier(loop_core& loop) : loop_(loop), staging_(buffer_pool::for_staging(loop)) {
  progress_.bind(loop, continuation::to<&gpu_copier::collect>(this));
}

gpu_copier::~gpu_copier() {
  if (loop_.inherited()) {
    // A forked child has none of the threads.
    for (auto& [device, each] : workers_) static_cast<void>(each.release());
    return;
  }
  finish_copies();
  workers_.clear();
}

result<order_ptr> gpu_copier::add(gpu& device, continuation on_done, const void* owner) {
  std::unique_ptr<worker>& serving = workers_[&device];
  try {
    if (!serving) serving = std::make_unique<worker>(device, progress_, has_threads());
  } catch (const std::system_error& refused) {
    return failure(error::from_errno(refused.code().value(), "cannot start a thread for the GPU"));
  }
  const auto made = std::make_shared<loop_order>();
  order_list for_thread{made};
  open_.push_back(made);
  serving->fresh.splice(serving->fresh.end(), for_thread);
  made->number = ++orders_;
  made->owner = owner;
  made->on_done = on_done;
  loop_.flush_later(*this);
  return order_ptr(made.get(), {this, made});
}

result<order_ptr> gpu_copier::make_pages(std::function<result<std::unique_ptr<gpu_pages>>()> make,
                                         continuation on_done) {
  const auto made = std::make_shared<loop_order>();
  made->on_done = on_done;
  open_.push_back(made);
  order_ptr own(made.get(), {this, made});
  auto call = worker_call::start(
      loop_, [made, make = std::move(make), self = this, home = loop_.shared_inbox()] {
        if (!made->claim(gpu_order::stage::running)) return;
        made->outcome = assign(made->pages, make());
        made->reached = gpu_order::stage::done;
        // A loop that has ended takes no more work.
        had_memory([&] { home->post([self] { self->collect(); }); });
      });
  if (!call) return failure(call.error());
  call->detach();
  return own;
}

void gpu_copier::flush_turn() noexcept {
  for (auto& [device, each] : workers_) {
    if (!each || each->fresh.empty()) continue;
    for (const auto& order : each->fresh) static_cast<loop_order&>(*order).has_left = true;
    each->thread.take(each->fresh);
  }
  if (!has_threads() && !open_.empty() && !next_step_.running()) {
    next_step_.start(loop_, std::chrono::microseconds(20),
                     continuation::to<&gpu_copier::work_on_loop>(this));
  }
}

void gpu_copier::step_all() noexcept {
  for (auto& [device, each] : workers_) {
    if (each) each->thread.step();
  }
}

void gpu_copier::work_on_loop() noexcept {
  finish_copies();
  step_all();
}

bool gpu_copier::is_open(gpu& device) const noexcept {
  const auto found = workers_.find(&device);
  return found != workers_.end() && found->second && found->second->thread.is_open();
}

void gpu_copier::keep(loop_order& order, shared_block& holder) const {
  order.blocks.emplace_back(&holder);
  if (static_cast<block&>(holder).home == staging_.get())
    order.staging.push_back(static_cast<buffer_block&>(holder).owner);
}

void gpu_copier::collect() noexcept {
  for (auto next = open_.begin(); next != open_.end();) {
    if (!(*next)->is_done()) {
      ++next;
      continue;
    }
    // The thread may be the last to drop it, and must not release these.
    (*next)->blocks.clear();
    if ((*next)->kept_pages.use_count() == 1) free_off_loop(loop_, std::move((*next)->kept_pages));
    (*next)->kept_pages.reset();
    if (const auto on_done = std::exchange((*next)->on_done, {})) (*on_done)();
    next = open_.erase(next);
  }
  release_held();
}

std::uint64_t gpu_copier::oldest_copy() const noexcept {
  for (const auto& each : open_) {
    if (!each->copies.empty() && !each->is_done()) return each->number;
  }
  return orders_ + 1;
}

void gpu_copier::hold_back(operation_node& completed, bool& waiting, const void* owner) noexcept {
  if (oldest_copy() > orders_) return;
  if (!had_memory([&] { held_.push_back({&completed, &waiting, orders_, owner}); }))
    return finish_copies();
  completed.unlink();
  waiting = true;
}

bool gpu_copier::holds(const operation_node& completed) const noexcept {
  return std::ranges::find(held_, &completed, &held_operation::node) != held_.end();
}

void gpu_copier::release_held() noexcept {
  for (const std::uint64_t oldest = held_.empty() ? 0 : oldest_copy();
       !held_.empty() && held_.front().last_order < oldest; held_.pop_front())
    release(held_.front());
}

void gpu_copier::release(const held_operation& held) noexcept {
  *held.waiting = false;
  loop_.make_ready(*held.node);
}

void gpu_copier::let_go(const void* owner) noexcept {
  std::erase_if(held_, [&](const held_operation& each) {
    if (each.owner == owner) release(each);
    return each.owner == owner;
  });
}

void gpu_copier::finish_copies(const void* owner) noexcept {
  if (loop_.inherited()) return;
  flush_turn();
  for (const auto& each : open_) {
    if (each->copies.empty() || (owner != nullptr && each->owner != owner)) continue;
    while (!each->is_done()) {
      if (const auto now = each->reached.load(); has_threads() && now != gpu_order::stage::done)
        each->reached.wait(now);
      if (has_threads()) continue;
      step_all();
      std::this_thread::yield();
    }
  }
  release_held();
}

result<void> gpu_copier::copy_now(gpu& device, std::byte* to,
                                  std::span<const byte_view> from) noexcept {
  finish_copies();
  return or_out_of_memory([&]() -> result<void> {
    const auto order = add(device, {});
    if (!order) return failure(order.error());
    (*order)->copies.reserve(from.size());
    for (const byte_view each : from)
      (*order)->copies.push_back({std::exchange(to, to + each.size()), each.data(), each.size()});
    finish_copies();
    return (*order)->outcome;
  });
}

bool is_held_back(const loop_core& loop, const operation_node& completed) noexcept {
  const auto* const copier = loop.find<gpu_copier>();
  return copier != nullptr && copier->holds(completed);
}

void finish_copies(const loop_core& loop) noexcept {
  if (auto* const copier = loop.find<gpu_copier>()) copier->finish_copies();
}

void free_off_loop(loop_core& loop, std::shared_ptr<void> unneeded) noexcept {
  if (!unneeded || loop.inherited()) return;
  had_memory([&] {
    auto call = worker_call::start(loop, [kept = std::move(unneeded)]() mutable { kept.reset(); });
    if (call) call->detach();
  });
}

}  // namespace rdmio::detail
