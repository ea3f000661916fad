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

bool card_exposure::ends_at_once() const noexcept {
  using enum card_traits::access_end;
  const auto ends = path.traits().access_ends;
  return local_key || ends == with_key || (ends == with_registration && base.use_count() == 1);
}

void card_exposure::close() noexcept {
  if (bound) return path.invalidate(*this);
  if (!local_key) base.reset();
}

const card_traits& card_path::traits() const noexcept { return context_.device().traits(); }

void card_path::keep(verbs::memory_window unbound) noexcept {
  if (spare_windows_.size() < most_spare_windows)
    had_memory([&] { spare_windows_.push_back(std::move(unbound)); });
}

/// Whether a memory window can be bound over the registration of the region that the bytes lie in.
bool card_path::binds_over_whole(const memory_part& bytes) const noexcept {
  const card& device = context_.device();
  return device.has_windows() && bytes.home != nullptr && bytes.home->kind().writable &&
         !bytes.on_device && bytes.size <= largest_memory_window &&
         (device.windows_are_bounded() || bytes.size == bytes.home->whole().size);
}

result<registration_ptr> card_path::register_whole(const card_exposure& offered) noexcept {
  return registrations().whole(context_.home(), *offered.bytes.home, offered.order);
}

/// Gives it a memory window, whose key works on this queue pair alone.
result<void> card_path::confine(card_exposure& offered, registration_tries& tries) noexcept {
  const auto impossible = [](std::string_view why) {
    return failure(worded(errc::unsupported, [why] {
      return std::string(why) +
             ", so other peers could use the key (set shared_keys to allow that)";
    }));
  };
  if (!context_.device().has_windows()) return impossible("the card has no memory windows");
  if (offered.bytes.on_device) return impossible("no memory window fits a device's memory");
  if (offered.bytes.size > largest_memory_window)
    return impossible("no memory window is that large");
  auto base = binds_over_whole(offered.bytes) ? register_whole(offered) : nullptr;
  // A slice may fit the locked-memory limit where its region does not.
  if (base ? !*base : base.error() == errc::no_resources)
    base = registrations().window_base(context_.home(), offered.bytes, tries);
  if (base ? ((*base)->access() & IBV_ACCESS_MW_BIND) == 0
           : offered.access == IBV_ACCESS_REMOTE_READ && base.error() == errc::invalid_argument)
    return impossible("no memory window fits pages that the card cannot write");
  if (!base) return failure(base.error());
  if (spare_windows_.empty()) {
    auto made = or_out_of_memory([this] { return verbs::memory_window::create(*queues_.pair); });
    if (!made) return impossible("the card gives no further memory window");
    offered.window = std::move(*made);
  } else {
    offered.window = std::move(spare_windows_.back());
    spare_windows_.pop_back();
  }
  offered.base = std::move(*base);
  exposures_.push_back(offered);
  return {};
}

result<void> card_path::share_key(card_exposure& offered, registration_tries& tries) noexcept {
  auto exact = registrations().exactly(context_.home(), offered.bytes, offered.access, tries);
  if (!exact) return failure(exact.error());
  offered.base = std::move(*exact);
  offered.place = {offered.base->memory().address(), offered.base->memory().remote_key()};
  exposures_.push_back(offered);
  return {};
}

result<void> card_path::keep_key(card_exposure& offered, registration_tries& tries) noexcept {
  if (auto affordable = registrations().check_affordable(offered.bytes);
      !affordable && tries.empty())
    return affordable;
  const unsigned access =
      (offered.access & IBV_ACCESS_REMOTE_WRITE) != 0 ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0;
  auto base = offered.bytes.home != nullptr
                  ? register_whole(offered)
                  : registrations().exactly(context_.home(), offered.bytes, access, tries);
  if (!base) return failure(base.error());
  if (((*base)->access() & access) != access) return failure(unwritable_pages());
  offered.base = std::move(*base);
  offered.local_key = offered.base->memory().local_key();
  return {};
}

template <class Open>
result<std::unique_ptr<exposure>> card_path::prepare(const memory_part& bytes, rights allowed,
                                                     Open open) noexcept {
  std::unique_ptr<card_exposure> made;
  if (!make_tables() || !had_memory([&] {
        made = std::make_unique<card_exposure>(*this, bytes, access_for(allowed));
      }))
    return failure(out_of_memory());
  if (const auto opened = wake_if_waiting(open(*made)); !opened) return failure(opened.error());
  return made;
}

result<std::unique_ptr<exposure>> card_path::prepare_message(const memory_part& bytes) noexcept {
  return prepare(bytes, rights::read, [this](card_exposure& offered) -> result<void> {
    registration_tries none;
    if (offered.bytes.on_device) offered.place = message_offer::on_gpu;
    if (!binds_over_whole(offered.bytes)) return keep_key(offered, none);
    // Only a small slice is worth registering for one message.
    if (const auto all = register_whole(offered);
        !all && offered.bytes.size > registration::largest_on_loop)
      return failure(all.error());
    const auto confined = confine(offered, none);
    return confined || confined.error() != errc::unsupported ? confined : keep_key(offered, none);
  });
}

result<std::unique_ptr<exposure>> card_path::prepare_window(const memory_part& bytes,
                                                            rights allowed,
                                                            registration_tries& tries) noexcept {
  return prepare(bytes, allowed, [&](card_exposure& offered) -> result<void> {
    const auto is_impossible = [](const result<void>& step) {
      return !step && step.error() == errc::unsupported;
    };
    // Even for reading, or this window would keep the relaxed registration beside a later one.
    offered.order = registrar::ordering::strict;
    auto keyed = confine(offered, tries);
    // Only a READ behind a peer's write makes a GPU's kernels see that.
    if (is_impossible(keyed) && shared_keys_ && can_lend(bytes) &&
        (!bytes.on_device || allowed != rights::write))
      keyed = share_key(offered, tries);
    if (!is_impossible(keyed) || is_dmabuf(bytes) || allowed == rights::atomic ||
        bytes.size < (bytes.on_device ? least_zero_copy : zero_copy_threshold_))
      return keyed;
    const auto kept = keep_key(offered, tries);
    return !kept && kept.error() == errc::no_resources ? keyed : kept;
  });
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
  const verbs::memory_region& base = opened.base->memory();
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
