#include "cli/bench/workloads.hpp"

#include <fmt/format.h>
#include <rdmio/when_all.hpp>

#include <array>
#include <vector>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/bench/one_sided.hpp"
#include "cli/bench/rpc_workload.hpp"
#include "cli/client.hpp"
#include "cli/gpu/gpu_peer.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

time_point now() noexcept { return std::chrono::steady_clock::now(); }

result<void> verify_count(std::uint64_t sent, std::uint64_t confirmed) {
  if (sent == confirmed) return {};
  return failure(errc::protocol,
                 fmt::format("sent {} messages, but the server confirmed {}", sent, confirmed));
}

// Each sample runs from just after one send to just after the next. So the samples add up to the
// whole time, yet the clock is read while a message is under way and delays none.
template <class Peer>
task<result<void>> ping_pong_with(const bench_session& session, Peer peer, auto payload,
                                  auto incoming, const bool& over, tally& counted) {
  time_point previous;
  for (;;) {
    const auto sent = co_await peer.send(payload);
    if (!sent) co_return sent;
    const time_point moment = now();
    if (counted.messages > 0) counted.times.record(moment - previous);
    previous = moment;

    const auto size = co_await peer.receive_into(incoming);
    if (!size) co_return failure(size.error());
    ++counted.messages;
    if (*size != payload.size() || (over && !counted.times.empty())) [[unlikely]]
      co_return session.verify_reply(*size);
  }
}

task<result<void>> ping_pong(const bench_session& session, const bool& over, tally& counted) {
  if (session.on_gpu()) {
    return ping_pong_with(session, gpu_peer{session.peer},
                          session.source.view(0, session.request.size), session.destination, over,
                          counted);
  }
  return ping_pong_with<connection&>(session, session.peer, session.payload(), session.incoming,
                                     over, counted);
}

/// Sends without pause. Yields how many messages it has sent.
template <class Peer, class Payload>
task<result<std::uint64_t>> send_until(Peer& peer, Payload payload, const bool& over) {
  std::uint64_t count = 0;
  do {
    const auto sent = co_await peer.send(payload);
    if (!sent) [[unlikely]]
      co_return failure(sent.error());
    ++count;
  } while (!over);
  co_return count;
}

/// Sends without pause, then a marker. Yields how many messages came before the marker.
task<result<std::uint64_t>> flood(const bench_session& session, const bool& over) {
  const service_request& request = session.request;
  std::vector<task<result<std::uint64_t>>> lanes;
  const gpu_peer from_gpu{session.peer};
  const memory_view source = session.source.view(0, request.size);
  if (session.on_gpu()) {
    while (lanes.size() < request.lanes(true)) lanes.push_back(send_until(from_gpu, source, over));
  } else if (request.kind == service_kind::buffer_sink) {
    // A send from a buffer lasts until the peer has fetched it.
    while (lanes.size() < request.lanes()) lanes.push_back(send_until(session.peer, source, over));
  } else {
    lanes.push_back(send_until(session.peer, session.payload(), over));
  }
  const auto counts = co_await when_all(std::move(lanes));
  std::uint64_t total = 0;
  for (const result<std::uint64_t>& count : counts) {
    if (!count) co_return count;
    total += *count;
  }
  const auto marked = co_await session.peer.send(session.marker());
  if (!marked) co_return failure(marked.error());
  co_return total;
}

task<result<void>> one_way(const bench_session& session, const bool& over, tally& counted) {
  const auto sent = co_await flood(session, over);
  if (!sent) co_return failure(sent.error());
  const auto answer = co_await session.peer.receive();
  if (!answer) co_return failure(answer.error());
  const auto confirmed = parse_count(answer->text());
  if (!confirmed) {
    co_return failure(errc::protocol, "the server's count is " + quote(answer->text()));
  }
  counted.messages = *confirmed;
  co_return verify_count(*sent, *confirmed);
}

/// Counts echoes up to the marker's.
task<result<void>> collect_echoes(const bench_session& session, tally& counted) {
  connection& peer = session.peer;
  const auto incoming = session.incoming;
  const std::size_t expected = session.request.size;
  for (;;) {
    const auto size = co_await peer.receive_into(incoming);
    if (size && *size == expected) [[likely]] {
      ++counted.messages;
      continue;
    }
    if (size && *size == session.request.marker_size() && counted.messages > 0) {
      co_return session.verify_reply(expected);
    }
    // With nobody reading, the sender could wait for ever.
    peer.abort();
    co_return size ? session.verify_reply(*size) : failure(size.error());
  }
}

task<result<void>> both_ways(const bench_session& session, const bool& over, tally& counted) {
  const auto outcomes = co_await when_all(collect_echoes(session, counted), flood(session, over));
  const auto& [collected, sent] = outcomes;
  if (!collected) co_return collected;
  if (!sent) co_return failure(sent.error());
  co_return verify_count(*sent, counted.messages);
}

task<result<void>> reconnect(const bench_session& session, const bool& over, tally& counted) {
  do {
    const time_point start = now();
    auto peer = co_await connect_for(session.owner, session.url, {}, session.request.size);
    if (!peer) co_return failure(peer.error());
    counted.times.record(now() - start);

    const auto sent = co_await peer->send(session.payload());
    if (!sent) co_return sent;
    const auto size = co_await peer->receive_into(session.incoming);
    if (!size) co_return failure(size.error());
    if (auto verified = session.verify_reply(*size); !verified) co_return verified;
    const auto closed = co_await peer->close();
    if (!closed) co_return closed;
    ++counted.messages;
  } while (!over);
  co_return {};
}

constexpr std::array all{
    workload{.name = "latency",
             .summary = "One message at a time: half of each round trip",
             .service = service_kind::echo,
             .default_size = 64,
             .unit = "round trips",
             .timed = "half a round trip",
             .time_scale = 0.5,
             .takes_gpu = true,
             .run = ping_pong},
    workload{.name = "rate",
             .summary = "Small messages one way, without pause",
             .service = service_kind::sink,
             .default_size = 64,
             .takes_gpu = true,
             .run = one_way},
    workload{.name = "bandwidth",
             .summary = "Large messages one way, without pause",
             .service = service_kind::buffer_sink,
             .default_size = std::size_t{1} << 20,
             .takes_gpu = true,
             .run = one_way},
    workload{.name = "echo",
             .summary = "Messages there and back, pipelined",
             .service = service_kind::echo,
             .default_size = 64,
             .unit = "echoes",
             .run = both_ways},
    workload{.name = "rpc",
             .summary = "One remote call at a time: each whole call",
             .service = service_kind::rpc,
             .default_size = 64,
             .unit = "calls",
             .timed = "a whole call",
             .run = call_in_a_row},
    workload{.name = "write",
             .summary = "One-sided writes, several at a time",
             .service = service_kind::window,
             .default_size = std::size_t{1} << 20,
             .least_size = 1,
             .unit = "writes",
             .takes_gpu = true,
             .run = write_window},
    workload{.name = "read",
             .summary = "One-sided reads, several at a time",
             .service = service_kind::window,
             .default_size = std::size_t{1} << 20,
             .least_size = 1,
             .unit = "reads",
             .takes_gpu = true,
             .run = read_window},
    workload{.name = "atomic",
             .summary = "One fetch_add at a time",
             .service = service_kind::window,
             .default_size = 8,
             .least_size = 8,
             .most_size = 8,
             .unit = "additions",
             .timed = "round trip",
             .run = add_to_window},
    workload{.name = "connect",
             .summary = "Connect, echo one message and close, in a row",
             .service = service_kind::echo,
             .default_size = 64,
             .unit = "connections",
             .timed = "time to connect",
             .run = reconnect},
};

}  // namespace

result<void> bench_session::verify_reply(std::size_t size) const {
  const auto reply = incoming.first(size);
  const auto fetched = on_gpu() ? gpu_destination->copy_to(reply) : result<void>();
  return fetched ? verify_echo(payload(), reply) : fetched;
}

std::span<const workload> workloads() noexcept { return all; }

}  // namespace rdmio::cli
