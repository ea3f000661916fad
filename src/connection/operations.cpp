// What the operations of <rdmio/detail/connection_operations.hpp> leave out of line.

#include "base/failure.hpp"
#include "connection/connection_core.hpp"
#include "memory/gpu/gpu_copier.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

scheduler* home_of(const connection_core* connection) noexcept {
  return connection != nullptr ? connection->loop() : nullptr;
}

constinit send_lane send_lane::none(nullptr, nullptr, nullptr, 0);
constinit receive_lane receive_lane::none(nullptr, nullptr, 0);

bool request::submit(errc stop) noexcept {
  if (stop != errc{} && what == kind::close && connection != nullptr) connection->abort();
  if (stop != errc{}) return refuse(stop);
  return connection != nullptr ? connection->submit(*this) : refuse(errc::closed);
}

namespace {

/// Fills a send in. False if it has failed.
bool describe_send(request& send, send_lane& lane, std::span<const byte_view> views,
                   std::span<region* const> regions) noexcept {
  send.connection = lane.owner();
  std::construct_at(&send.parts, views);
  std::construct_at(&send.homes, regions);
  send.number = 0;
  for (const byte_view part : views) send.number += part.size();
  const gpu* device = nullptr;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    if (regions[i] == nullptr || !regions[i]->on_device()) continue;
    if (gpu_behind(regions[i]) == nullptr)
      return !send.refuse({errc::unsupported, "cannot send a dma-buf: write it, or expose it"});
    if (views[i].empty()) continue;
    if (device != nullptr && device != gpu_behind(regions[i]))
      return !send.refuse({errc::invalid_argument, "cannot send parts of two GPUs as one message"});
    device = gpu_behind(regions[i]);
  }
  send.on_gpu = device != nullptr;
  return true;
}

}  // namespace

bool request::submit_bytes(send_lane& lane, std::span<const byte_view> views,
                           std::span<region* const> regions,
                           const start_context& context) noexcept {
  const bool copied = views.size() == 1 && (regions.empty() || regions.front() == nullptr);
  if (copied && what != kind::independent_message && !context.stopped() &&
      lane.make_room_for(views.front().size()) && lane.send_at_once(views.front()))
    return true;
  starter = context.from.request;
  return !describe_send(*this, lane, views, regions) || submit(context.stop);
}

bool request::refuse_early(send_lane& lane, std::span<const byte_view> views,
                           std::span<region* const> regions) noexcept {
  if (!describe_send(*this, lane, views, regions)) return true;
  if (connection == nullptr) return refuse(errc::closed);
  auto cause = connection->output().refusal(*this);
  return cause && refuse(std::move(*cause));
}

void request::withdraw(errc why) noexcept {
  if (!on_gpu || !is_held_back(*connection->loop(), *this)) connection->withdraw(*this, why);
}

void request::abandon() noexcept {
  withdraw(errc::cancelled);
  if (waiting && on_gpu) finish_copies(*connection->loop());
  if (waiting) connection->stop_transfers();
}

view_list_operation::view_list_operation(send_lane& lane,
                                         std::span<const memory_view> list) noexcept
    : sendable(lane.owner(), kind::message), lane_(&lane) {
  const bool listed = had_memory([&] {
    for (const memory_view& part : list) {
      views_.push_back(extent_of(part));
      homes_.push_back(region_behind(part));
      shares_.emplace_back(part_of(part).holder);
    }
  });
  if (!listed) refuse(out_of_memory());
}

bool receive_request::submit(errc stop) noexcept {
  connection_core* const connection = lane->owner();
  const bool finished = stop != errc{}          ? refuse(stop)
                        : connection != nullptr ? connection->submit(*this)
                                                : refuse(errc::closed);
  if (!waiting) leave_line();
  // One that has been served while it was starting is on the ready queue already.
  if (finished) mark_served();
  return finished;
}

void receive_request::withdraw(errc why) noexcept { lane->owner()->withdraw(*this, why); }

void receive_request::abandon() noexcept {
  connection_core& owner = *lane->owner();
  if (!served()) withdraw(errc::cancelled);
  // The card may finish the message as it is stopped.
  if (!served()) owner.stop_transfers();
  if (what == kind::into_device) finish_copies(*owner.loop());
  owner.take_back(*this);
}

}  // namespace rdmio::detail
