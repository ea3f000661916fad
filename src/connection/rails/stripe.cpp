#include "connection/rails/stripe.hpp"

#include "connection/connection_context.hpp"
#include "connection/rails/striper.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

template <auto Offset>
bool ascends(std::span<const transfer> ranges) noexcept {
  const auto crosses = [](const transfer& one, const transfer& next) {
    return next.*Offset < one.*Offset + one.size;
  };
  return std::ranges::adjacent_find(ranges, crosses) == ranges.end();
}

template <auto Offset>
bool overlap(std::span<const transfer> ranges) {
  if (ascends<Offset>(ranges)) return false;
  // Blocks of one size, the usual case, need no sorting.
  const std::size_t size = std::max<std::size_t>(ranges.front().size, 1);
  const std::size_t places = 256 * ranges.size();
  const auto is_block = [&](const transfer& each) {
    return each.size == size && each.*Offset % size == ranges.front().*Offset % size &&
           each.*Offset / size < places;
  };
  if (std::ranges::all_of(ranges, is_block)) {
    std::vector<bool> taken(places);
    for (const transfer& each : ranges) {
      if (taken[each.*Offset / size]) return true;
      taken[each.*Offset / size] = true;
    }
    return false;
  }
  std::vector<transfer> sorted(ranges.begin(), ranges.end());
  std::erase_if(sorted, [](const transfer& each) { return each.size == 0; });
  std::ranges::sort(sorted, {}, Offset);
  return !ascends<Offset>(sorted);
}

void destroy_all(list<slice>& owned) noexcept {
  while (!owned.empty()) const std::unique_ptr<slice> dropped(&owned.pop_front());
}

}  // namespace

slice::slice(stripe& of) noexcept : home(of) {
  const transfer_job& whole = of.whole;
  what = whole.what;
  local = whole.local;
  base = whole.base;
  offer = whole.offer;
  remote_on_device = whole.remote_on_device;
  worth_bulk = whole.worth_bulk;
  is_slice = true;
}

result<bool> slice::aim() noexcept {
  std::size_t first = SIZE_MAX;
  std::size_t end = 0;
  for (const transfer& each : all_ranges) {
    first = std::min(first, each.local_offset);
    end = std::max(end, each.local_offset + each.size);
  }
  touched = local.slice(first, end - first);
  if (target != nullptr) return aim_at_window(on->context);
  remote = home.whole.remote;
  return aim_at_offer(on->context, home.whole.keys_work());
}

void slice::on_done() noexcept {
  on->requests.settle(*this);
  list_hook<transfer_job>::unlink();
  registration.reset();
  // The whole job keeps its window on the connection's path.
  if (slot != 0) on->theirs.leave(*target);
  home.owner.on_slice_ended(*this, false);
}

void slice::on_failed(const error& cause) noexcept {
  registration.reset();
  staged.reset();
  failure = cause;
  home.owner.on_slice_ended(*this, true);
}

bool stripe::suits(const transfer_job& job, std::size_t size, bool on_cards) {
  // Each slice of ordinary memory is registered from its first byte to its last.
  if (on_cards && job.local.home == nullptr &&
      (job.touched.size > 2 * size || !ascends<&transfer::local_offset>(job.all_ranges)))
    return false;
  // Of two ranges with one destination, the later must win.
  return job.what == transfer_kind::write ? !overlap<&transfer::remote_offset>(job.all_ranges)
                                          : !overlap<&transfer::local_offset>(job.all_ranges);
}

stripe::~stripe() {
  for (list<slice>* owned : {&waiting, &out, &unfenced}) destroy_all(*owned);
}

void stripe::cut(std::size_t size) {
  auto made = std::make_unique<slice>(*this);
  // So that cards move whole packets.
  size = std::min(round_up(size, least_size / 256), uncut);
  made->set_range(whole.next_piece(size));
  made->bytes = made->single.size;
  if (made->bytes < size) made->own_ranges.push_back(made->single);
  // Further ranges stay whole if they are no larger than a slice.
  while (made->bytes < size && !whole.exhausted()) {
    const std::size_t most = whole.ranges.front().size <= size ? size : size - made->bytes;
    made->bytes += made->own_ranges.emplace_back(whole.next_piece(most)).size;
    made->ranges = made->all_ranges = made->own_ranges;
  }
  uncut -= made->bytes;
  waiting.push_back(*made.release());
}

void stripe::drop_rest() noexcept {
  uncut = 0;
  destroy_all(waiting);
}

bool stripe::is_in_the_way() const noexcept {
  for (const slice* each = out.first(); each != nullptr; each = out.after(*each)) {
    if (each->is_in_the_way()) return true;
  }
  return false;
}

void stripe::follow_local() noexcept {
  for (const list<slice>* owned : {&waiting, &out}) {
    for (slice* each = owned->first(); each != nullptr; each = owned->after(*each)) {
      each->local = whole.local;
      each->worth_bulk = false;
    }
  }
}

std::size_t stripe::left() const noexcept {
  std::size_t total = uncut;
  for (const slice* each = waiting.first(); each != nullptr; each = waiting.after(*each))
    total += each->bytes;
  return total;
}

}  // namespace rdmio::detail
