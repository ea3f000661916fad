// The half of `card_path` that opens this end's memory to the peer.

#include "transport/rdma/card_exposure.hpp"

#include "base/failure.hpp"
#include "transport/rdma/card_path.hpp"
#include "transport/rdma/send_queue.hpp"

namespace rdmio::detail {
namespace {

/// Making one takes a call into the card's firmware, and binding one only a work request.
constexpr std::size_t most_spare_windows = 32;
/// mlx5 refuses to bind more.
constexpr std::size_t largest_memory_window = std::size_t{1} << 31;

unsigned access_for(rights allowed) noexcept {
  const auto flag = [allowed](rights one, unsigned bit) {
    return (allowed & one) == one ? bit : 0;
  };
  return flag(rights::read, IBV_ACCESS_REMOTE_READ) | flag(rights::write, IBV_ACCESS_REMOTE_WRITE) |
         flag(rights::atomic, IBV_ACCESS_REMOTE_ATOMIC);
}

}  // namespace

card_exposure::~card_exposure() {
  if (window && !bound) path.keep(std::move(window));
}

void card_exposure::close() noexcept {
  if (bound) return path.invalidate(*this);
  base.reset();
}

void card_path::keep(verbs::memory_window unbound) noexcept {
  if (spare_windows_.size() < most_spare_windows)
    had_memory([&] { spare_windows_.push_back(std::move(unbound)); });
}

bool card_path::can_lend(const memory_part& /*bytes*/) const noexcept {
  return shared_keys_ || context_.device().has_windows();
}

/// Gives it a memory window, whose key works on this queue pair alone.
result<void> card_path::confine(card_exposure& offered) noexcept {
  const card& device = context_.device();
  const auto impossible = [](std::string_view why) {
    return failure(worded(errc::unsupported, [why] {
      return std::string(why) +
             ", so other peers could use the key (set shared_keys to allow that)";
    }));
  };
  if (!device.has_windows()) return impossible("the card has no memory windows");
  if (offered.bytes.on_device) return impossible("no memory window fits a dma-buf");
  if (offered.bytes.size > largest_memory_window)
    return impossible("no memory window is that large");
  if (spare_windows_.empty()) {
    auto made = or_out_of_memory([this] { return verbs::memory_window::create(*queues_.pair); });
    if (!made) return impossible("the card gives no further memory window");
    offered.window = std::move(*made);
  } else {
    offered.window = std::move(spare_windows_.back());
    spare_windows_.pop_back();
  }
  auto base = device.registrations().window_base(offered.bytes);
  if (base) {
    offered.base = std::move(*base);
    return {};
  }
  keep(std::exchange(offered.window, {}));
  if (offered.access == IBV_ACCESS_REMOTE_READ && base.error() == errc::invalid_argument)
    return impossible("no memory window fits read-only pages");
  return failure(base.error());
}

result<std::unique_ptr<exposure>> card_path::prepare(const memory_part& bytes,
                                                     rights allowed) noexcept {
  std::unique_ptr<card_exposure> made;
  if (!make_tables() || !had_memory([&] {
        made = std::make_unique<card_exposure>(*this, bytes, access_for(allowed));
      }))
    return failure(out_of_memory());
  if (const auto confined = confine(*made); !confined) {
    auto exact = shared_keys_ ? context_.device().registrations().exactly(bytes, made->access)
                              : failure(confined.error());
    if (!exact) return failure(exact.error());
    made->base = std::move(*exact);
    made->place = {made->base->memory.address(), made->base->memory.remote_key()};
  }
  exposures_.push_back(*made);
  return made;
}

bool card_path::may_expose(std::size_t count) noexcept {
  if (!host_.may_post()) return false;
  if (!context_.device().has_windows() || free_slots() >= count) return true;
  waits_ = true;
  return false;
}

std::size_t card_path::most_exposures() const noexcept {
  return queues_.sends->slots().most_lent();
}

void card_path::expose(exposure& prepared) noexcept {
  auto& opened = static_cast<card_exposure&>(prepared);
  if (!opened.window) return;
  opened.bound = true;
  ++opened.requests;
  const verbs::memory_region& base = opened.base->memory;
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(opened.bytes.data) - base.address();
  ++stats_.doorbells;
  host_.check_post(or_out_of_memory([&] {
    return opened.window.bind(take_slot({.window = &opened}), base, offset, opened.bytes.size,
                              opened.access);
  }));
  opened.place = {opened.window.remote().address, opened.window.remote().key};
}

void card_path::invalidate(card_exposure& bound) noexcept {
  bound.unlink();
  awaiting_invalidation_.push_back(bound);
  // Even if the bind has yet to complete, since the card works in order.
  bound.closing = true;
  ++bound.requests;
  post_invalidations();
}

void card_path::post_invalidations() noexcept {
  while (!awaiting_invalidation_.empty() && host_.may_post() && free_slots() > 0) {
    card_exposure& next = awaiting_invalidation_.pop_front();
    exposures_.push_back(next);
    ++stats_.doorbells;
    host_.check_post(next.window.invalidate(take_slot({.window = &next})));
  }
  waits_ |= !awaiting_invalidation_.empty();
}

}  // namespace rdmio::detail
