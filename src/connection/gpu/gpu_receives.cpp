#include "connection/gpu/gpu_receives.hpp"

#include "connection/connection_context.hpp"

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

bool gpu_receives::may_fill(const receive_request& asking) const noexcept {
  const entry& own = *find(asking);
  return own.gate.is_open().value_or(false) && home_.sink.has_ended(own.last_copy);
}

void gpu_receives::follow(const receive_request& asking, block& storage,
                          std::size_t filled) noexcept {
  entry& own = *find(asking);
  if (own.followed_data != storage.data) {
    own.followed = block_share(&storage);
    own.followed_data = storage.data;
    own.followed_size = 0;
  }
  if (filled - own.followed_size < follow_step || !own.gate.is_open().value_or(false)) return;
  const std::size_t start = std::exchange(own.followed_size, filled);
  own.last_copy = home_.sink.add(gpu_behind(asking.home_region), asking.into.data() + start,
                                 {{storage.data + start, filled - start}, &storage});
}

void gpu_receives::fill(const receive_request& asking, std::size_t offset,
                        byte_view bytes) noexcept {
  find(asking)->last_copy =
      home_.sink.add(gpu_behind(asking.home_region), asking.into.data() + offset, {bytes});
}

void gpu_receives::give(receive_request& asking, message whole) noexcept {
  asking.filled = whole.size();
  if (entry* const own = find(asking)) {
    own->kept = std::move(whole);
    return copy_kept(*own);
  }
  // It is being served again, and may be on the ready queue already.
  home_.sink.add(gpu_behind(asking.home_region), asking.into.data(), {whole.bytes()});
  home_.finish_copies();
  if (home_.failure()) asking.refuse(*home_.failure());
}

void gpu_receives::copy_kept(entry& own) noexcept {
  if (!own.kept || !own.gate.is_open().value_or(false)) return;
  const memory_part whole = part_of(*own.kept);
  const std::size_t start = whole.data == own.followed_data ? own.followed_size : 0;
  own.last_copy =
      std::max(own.last_copy,
               home_.sink.add(gpu_behind(own.asking->home_region), own.asking->into.data() + start,
                              {own.kept->bytes().subspan(start),
                               whole.size >= least_left_in_place ? whole.holder : nullptr}));
  own.kept.reset();
  own.followed = {};
  own.followed_data = nullptr;
}

std::optional<message> gpu_receives::take_back(const receive_request& asking) noexcept {
  entry* const own = find(asking);
  return own != nullptr ? std::exchange(own->kept, {}) : std::nullopt;
}

bool gpu_receives::keeps_message(const receive_request& asking) const noexcept {
  const entry* const own = find(asking);
  return own != nullptr && own->kept;
}

void gpu_receives::complete(receive_request& asking) noexcept {
  entry& own = *find(asking);
  own.served = true;
  end_if_landed(own);
}

void gpu_receives::end_if_landed(entry& own) noexcept {
  if (!own.served || own.kept || !home_.sink.has_ended(own.last_copy)) return;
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
    if (const auto open = each.gate.is_open(); !open && (each.kept || !each.served))
      return {each.asking, open.error()};
    copy_kept(each);
    end_if_landed(each);
  }
  return {nullptr, errc::cancelled};
}

void gpu_receives::finish_served(const error& cause) noexcept {
  if (!in_order_.empty()) home_.finish_copies();
  for (entry* next = in_order_.first(); next != nullptr;) {
    entry& each = *std::exchange(next, in_order_.after(*next));
    if (std::exchange(each.kept, {})) each.asking->refuse(cause);
    end_if_landed(each);
  }
}

}  // namespace rdmio::detail
