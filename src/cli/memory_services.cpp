#include "cli/memory_services.hpp"

#include <rdmio/when_all.hpp>

#include <string>
#include <vector>

#include "base/failure.hpp"
#include "cli/gpu/gpu_peer.hpp"
#include "cli/gpu/gpu_usage.hpp"
#include "memory/pages.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// Counts messages with several receives at once. They get them in the order in which they start,
/// but may end in another.
struct sink {
  template <class Receiver>
  task<> run(Receiver& receiver, memory_view room) {
    std::vector<task<>> lanes;
    while (lanes.size() < request.lanes(request.on_gpu)) lanes.push_back(lane(receiver, room));
    co_await when_all(std::move(lanes));
  }

  template <class Receiver>
  task<> lane(Receiver& receiver, memory_view room) {
    for (;;) {
      const std::uint64_t place = started++;
      const auto size = co_await receiver.receive_into(room);
      ++ended;
      if (!size && size.error() == errc::end_of_stream) co_return;
      if (!size) break;
      if (*size == request.size) [[likely]]
        continue;
      const std::string answer = std::to_string(place - std::exchange(after_marker, place + 1));
      while (ended <= place) {
        if (!co_await owner.yield()) co_return;
      }
      if (!co_await peer.send(answer)) break;
    }
    // Or the other lanes would wait for ever after a message that was too large.
    (void)co_await peer.close();
  }

  loop& owner;
  connection& peer;
  service_request request;
  std::uint64_t started = 0;
  std::uint64_t ended = 0;
  std::uint64_t after_marker = 0;
};

task<> answer_with_name(connection& peer, const result<window>& offered) {
  const std::string answer = offered ? std::string() : offered.error().message();
  const auto name = (offered ? offered->remote() : remote_window()).encode();
  while (const auto asked = co_await peer.receive()) {
    if (!co_await peer.send(name, answer)) break;
  }
}

task<> echo_on_gpu(gpu_peer peer, memory_view room) {
  while (const auto size = co_await peer.receive_into(room)) {
    if (!co_await peer.send(room.view(0, *size))) break;
  }
}

/// Fresh GPU memory may hold an earlier client's bytes.
task<result<gpu_block>> zeros_on(loop& owner, gpu& device, std::size_t size) {
  const auto zeros = pages::allocate(size);
  if (!zeros) co_return failure(zeros.error());
  co_return co_await gpu_block::make(owner, device, zeros->bytes().first(size));
}

}  // namespace

task<> sink_into_buffer(loop& owner, connection& peer, service_request request) {
  auto room = owner.allocate_for_overwrite(request.room());
  if (!room) co_return;
  sink counter{owner, peer, request};
  co_await counter.run(peer, *room);
}

task<> offer_window(loop& owner, connection& peer, service_request request) {
  const bool shares =
      request.kind == service_kind::shared_window && peer.transport().kind == transport_kind::shm;
  auto room = owner.allocate(shares ? 0 : request.room());
  if (!room) co_return;
  auto offering =
      shares ? peer.share(request.room()) : peer.expose(*room, rights::read_write | rights::atomic);
  const auto offered = co_await offering;
  co_await answer_with_name(peer, offered);
}

task<> serve_on_gpu(loop& owner, connection& peer, service_request request,
                    const measured_gpu& used) {
  const auto room = co_await zeros_on(owner, *used.device, request.room());
  const std::string refusal = room ? std::string() : room.error().message();
  const auto told = co_await peer.send(refusal);
  if (!told || !room) co_return;
  const gpu_peer on_gpu{peer};
  result<window> offered;
  if (request.is_window()) {
    offered = co_await peer.expose(room->view(), rights::read_write);
    co_await answer_with_name(peer, offered);
  } else if (request.kind == service_kind::echo) {
    co_await echo_on_gpu(on_gpu, room->view());
  } else {
    sink counter{owner, peer, request};
    co_await counter.run(on_gpu, room->view());
  }
  const std::string usage = gpu_usage::of(owner, peer, used).encode();
  (void)co_await peer.send(usage);
  // Nothing may reach the memory once it is freed.
  (void)co_await peer.close();
}

}  // namespace rdmio::cli
