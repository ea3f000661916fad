#include "cli/memory_services.hpp"

#include <rdmio/when_all.hpp>

#include <string>
#include <vector>

namespace rdmio::cli {
namespace {

task<> sink_lane(loop& owner, connection& peer, buffer& room, std::size_t expected_size,
                 std::uint64_t& count) {
  while (const auto size = co_await peer.receive_into(room)) {
    if (*size == expected_size) [[likely]] {
      ++count;
      continue;
    }
    // The other lanes may have yet to count what came before the marker.
    (void)co_await owner.yield();
    const std::string answer = std::to_string(std::exchange(count, 0));
    if (!co_await peer.send(answer)) break;
  }
  // Or the other lanes would wait for ever after a message that was too large.
  (void)co_await peer.close();
}

}  // namespace

task<> sink_into_buffer(loop& owner, connection& peer, service_request request) {
  auto room = owner.allocate_for_overwrite(request.room());
  if (!room) co_return;
  std::uint64_t count = 0;
  std::vector<task<>> lanes;
  while (lanes.size() < request.lanes())
    lanes.push_back(sink_lane(owner, peer, *room, request.size, count));
  co_await when_all(std::move(lanes));
}

task<> offer_window(loop& owner, connection& peer, service_request request) {
  const bool shares =
      request.kind == service_kind::shared_window && peer.transport().kind == transport_kind::shm;
  auto room = owner.allocate(shares ? 0 : request.room());
  if (!room) co_return;
  auto offering =
      shares ? peer.share(request.room()) : peer.expose(*room, rights::read_write | rights::atomic);
  auto offered = co_await offering;
  const std::string answer = offered ? std::string() : offered.error().message();
  const auto name = (offered ? offered->remote() : remote_window()).encode();
  while (const auto asked = co_await peer.receive()) {
    if (!co_await peer.send(name, answer)) break;
  }
}

}  // namespace rdmio::cli
