#include "connection/gpu/gpu_sends.hpp"

#include "connection/connection_context.hpp"
#include "connection/gpu/message_runs.hpp"
#include "connection/rendezvous/rendezvous_sender.hpp"

namespace rdmio::detail {
namespace {

gpu& gpu_of_send(const request& send) noexcept {
  std::size_t index = 0;
  while (gpu_of_part(send, index) == nullptr) ++index;
  return *gpu_of_part(send, index);
}

}  // namespace

result<void> gpu_sends::add(request& send) noexcept {
  return or_out_of_memory([&]() -> result<void> {
    auto made = std::make_unique<entry>();
    made->send = &send;
    auto closed = made->gate.close(*home_.context.loop(), gpu_of_send(send), home_.waker());
    if (!closed) return closed;
    unstaged_.push_back(*made);
    entries_.emplace(&send, std::move(made));
    home_.wake();
    return {};
  });
}

void gpu_sends::forget(const request& send) noexcept { entries_.erase(&send); }
void gpu_sends::forget_all() noexcept { entries_.clear(); }

bool gpu_sends::may_start(const request& send) noexcept {
  return at(send).gate.is_open().value_or(false);
}

staged_source* gpu_sends::source_of(const request& send) noexcept {
  entry& own = at(send);
  if (own.source) return own.source.get();
  own.unlink();
  const bool made = had_memory([&] {
    std::vector<byte_view> ranges;
    for (std::size_t i = 0; i < send.parts.size(); ++i) {
      if (gpu_of_part(send, i) != nullptr) ranges.push_back(send.parts[i]);
    }
    own.source =
        std::make_unique<staged_source>(home_, gpu_of_send(send), std::move(ranges), false);
  });
  if (!made) home_.fail(out_of_memory());
  return own.source.get();
}

std::pair<request*, error> gpu_sends::review() noexcept {
  for (entry* next = unstaged_.first(); next != nullptr;) {
    const entry& each = *std::exchange(next, unstaged_.after(*next));
    const auto open = each.gate.is_open();
    if (!open) return {each.send, open.error()};
    if (*open && !offers_.would_offer(*each.send)) source_of(*each.send);
  }
  return {nullptr, errc::cancelled};
}

result<void> copy_part(loop_core& loop, std::byte* to, byte_view bytes, const region* home,
                       std::span<const transfer> runs) noexcept {
  gpu* const device = gpu_behind(home);
  if (device == nullptr || bytes.empty()) {
    copy_bytes(to, bytes);
    return {};
  }
  return or_out_of_memory([&] {
    std::vector<byte_view> places;
    add_places(places, bytes.data(), runs, 0, bytes.size());
    return loop.find<gpu_copier>()->copy_now(*device, to, places);
  });
}

result<void> copy_parts(loop_core& loop, std::byte* to, const request& send) noexcept {
  result<void> step;
  for (std::size_t i = 0; i < send.parts.size() && step; to += send.parts[i++].size())
    step = copy_part(loop, to, send.parts[i], send.on_gpu ? send.homes[i] : nullptr);
  return step;
}

}  // namespace rdmio::detail
