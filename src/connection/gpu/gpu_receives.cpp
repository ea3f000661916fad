#include "connection/gpu/gpu_receives.hpp"

#include "connection/connection_context.hpp"
#include "connection/gpu/message_runs.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t follow_step = std::size_t{512} << 10;
/// The driver takes long to start on memory that is not locked, so a shorter message is copied.
constexpr std::size_t least_left_in_place = std::size_t{256} << 10;

}  // namespace

gpu_receives::entry* gpu_receives::find(const receive_request& asking) const noexcept {
  const auto found = entries_.find(&asking);
  return found != entries_.end() ? found->second.get() : nullptr;
}

result<void> gpu_receives::add(receive_request& asking) noexcept {
  return or_out_of_memory([&]() -> result<void> {
    auto made = std::make_unique<entry>();
    made->asking = &asking;
    auto closed =
        made->gate.close(*home_.context.loop(), *gpu_behind(asking.home_region), home_.waker());
    if (!closed) return closed;
    in_order_.push_back(*made);
    entries_.emplace(&asking, std::move(made));
    return {};
  });
}

bool gpu_receives::may_start(const receive_request& asking) const noexcept {
  return find(asking)->gate.is_open().value_or(false);
}

bool gpu_receives::may_fill(const receive_request& asking) const noexcept {
  return may_start(asking) && home_.sink.has_ended(find(asking)->last_copy);
}

staged_sink::ticket gpu_receives::place(const receive_request& asking, std::size_t offset,
                                        const arrived_bytes& from) noexcept {
  gpu* const device = gpu_behind(asking.home_region);
  if (asking.runs == nullptr) return home_.sink.add(device, asking.into.data() + offset, from);
  std::vector<transfer> runs;
  if (!had_memory([&] { runs = runs_within(*asking.runs, offset, from.bytes.size()); })) {
    home_.fail(out_of_memory());
    return 0;
  }
  local_cursor places{runs};
  return home_.sink.scatter(device, asking.into.data(), places, from);
}

void gpu_receives::follow(const receive_request& asking, block& storage,
                          std::size_t filled) noexcept {
  entry& own = *find(asking);
  if (own.followed_data != storage.data) {
    own.followed = block_share(&storage);
    own.followed_data = storage.data;
    own.followed_size = 0;
  }
  if (filled - own.followed_size < follow_step || !may_start(asking)) return;
  const std::size_t start = std::exchange(own.followed_size, filled);
  own.last_copy = place(asking, start, {{storage.data + start, filled - start}, &storage});
}

void gpu_receives::fill(const receive_request& asking, std::size_t offset,
                        byte_view bytes) noexcept {
  find(asking)->last_copy = place(asking, offset, {bytes});
}

void gpu_receives::give(receive_request& asking, const message& whole) noexcept {
  asking.filled = whole.size();
  entry* const own = find(asking);
  const memory_part from = part_of(whole);
  const std::size_t start =
      own != nullptr && from.data == own->followed_data ? own->followed_size : 0;
  const staged_sink::ticket copy = place(
      asking, start,
      {whole.bytes().subspan(start), from.size >= least_left_in_place ? from.holder : nullptr});
  if (own != nullptr) {
    own->last_copy = std::max(own->last_copy, copy);
    own->followed = {};
    own->followed_data = nullptr;
    return;
  }
  // It is being served again, and may be on the ready queue already.
  home_.finish_copies();
  if (home_.failure()) asking.refuse(*home_.failure());
}

void gpu_receives::complete(receive_request& asking) noexcept {
  entry& own = *find(asking);
  own.served = true;
  end_if_landed(own);
}

void gpu_receives::end_if_landed(entry& own) noexcept {
  if (!own.served || !home_.sink.has_ended(own.last_copy)) return;
  receive_request& asking = *own.asking;
  if (asking.outcome && asking.filled > 0 && home_.failure()) asking.refuse(*home_.failure());
  home_.context.loop()->make_ready(asking);
  entries_.erase(&asking);
}

bool gpu_receives::forget(const receive_request& asking) noexcept {
  const auto own = entries_.extract(&asking);
  return own && !home_.sink.has_ended(own.mapped()->last_copy);
}

std::pair<receive_request*, error> gpu_receives::review() noexcept {
  for (entry* next = in_order_.first(); next != nullptr;) {
    entry& each = *std::exchange(next, in_order_.after(*next));
    if (const auto open = each.gate.is_open(); !open) return {each.asking, open.error()};
    end_if_landed(each);
  }
  return {nullptr, errc::cancelled};
}

void gpu_receives::finish_served() noexcept {
  if (!in_order_.empty()) home_.finish_copies();
  for (entry* next = in_order_.first(); next != nullptr;)
    end_if_landed(*std::exchange(next, in_order_.after(*next)));
}

}  // namespace rdmio::detail
