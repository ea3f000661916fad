#include "cli/bench/one_sided.hpp"

#include <fmt/format.h>
#include <rdmio/when_all.hpp>

#include <algorithm>
#include <random>
#include <vector>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/gpu/gpu_peer.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

enum class direction { write, read };

constexpr std::size_t batch_bytes = std::size_t{1} << 20;

task<result<remote_window>> ask_for_window(const bench_session& session) {
  const auto asked = co_await session.peer.send(session.marker());
  if (!asked) co_return failure(asked.error());
  const auto answer = co_await session.peer.receive();
  if (!answer) co_return failure(answer.error());
  if (answer->size() > remote_window::encoded_size) {
    co_return failure(
        errc::no_resources,
        "the server says: " + printable(answer->text().substr(remote_window::encoded_size, 300)));
  }
  co_return remote_window::decode(answer->bytes());
}

memory_view local_view(const bench_session& session, direction way) {
  const std::size_t size = session.request.size;
  // Holding a share of a buffer would take longer than such a copy.
  if (size < 4096 && !session.on_gpu() && session.peer.transport().kind == transport_kind::shm)
    return way == direction::write ? memory_view(session.payload()) : session.incoming.first(size);
  return (way == direction::write ? session.source : session.destination).view(0, size);
}

transfer_operation move_once(const bench_session& session, const remote_window& far,
                             direction way) {
  return way == direction::write ? session.peer.write(local_view(session, way), far)
                                 : session.peer.read(local_view(session, way), far);
}

template <class Peer>
task<result<void>> move_until(const bench_session& session, Peer& peer, remote_window far,
                              direction way, const bool& over, tally& counted) {
  const memory_view local = local_view(session, way);
  do {
    auto moving = way == direction::write ? peer.write(local, far) : peer.read(local, far);
    if (const auto moved = co_await moving; !moved) co_return moved;
    ++counted.messages;
  } while (!over);
  co_return {};
}

/// Every block of the working set once, in an order that no prefetcher can follow.
std::vector<transfer> scatter(std::size_t total, std::size_t size) {
  std::vector<transfer> blocks;
  blocks.reserve(total / size);
  for (std::size_t offset = 0; offset < total; offset += size)
    blocks.push_back({offset, offset, size});
  std::ranges::shuffle(blocks, std::minstd_rand(std::random_device()()));
  return blocks;
}

/// `next` is the first block that no lane has taken.
template <class Peer>
task<result<void>> move_batches(const bench_session& session, Peer& peer, remote_window far,
                                direction way, std::span<const transfer> blocks, std::size_t& next,
                                const bool& over, tally& counted) {
  const std::size_t most = std::max<std::size_t>(1, batch_bytes / blocks.front().size);
  do {
    const auto batch = blocks.subspan(next, std::min(most, blocks.size() - next));
    next = (next + batch.size()) % blocks.size();
    auto moving = way == direction::write ? peer.write(session.source, far, batch)
                                          : peer.read(session.destination, far, batch);
    if (const auto moved = co_await moving; !moved) co_return moved;
    counted.messages += batch.size();
  } while (!over || counted.messages < blocks.size());
  co_return {};
}

/// One transfer the other way, before or after the many, shows that the bytes are right.
task<result<void>> move_many(const bench_session& session, direction way, const bool& over,
                             tally& counted) {
  const auto far = co_await ask_for_window(session);
  if (!far) co_return failure(far.error());
  result<void> step;
  if (way == direction::read) step = co_await move_once(session, *far, direction::write);
  if (!step) co_return step;

  std::vector<task<result<void>>> lanes;
  const auto blocks = session.block_size ? scatter(session.request.size, *session.block_size)
                                         : std::vector<transfer>();
  std::size_t next = 0;
  const auto lane = [&](auto& peer) {
    return blocks.empty() ? move_until(session, peer, *far, way, over, counted)
                          : move_batches(session, peer, *far, way, blocks, next, over, counted);
  };
  const gpu_peer on_gpu{session.peer};
  while (lanes.size() < session.request.lanes())
    lanes.push_back(session.on_gpu() ? lane(on_gpu) : lane(session.peer));
  const time_point start = session.owner.now();
  const auto outcomes = co_await when_all(std::move(lanes));
  counted.span = {start, session.owner.now()};
  for (const result<void>& outcome : outcomes) {
    if (!outcome) co_return outcome;
  }

  if (way == direction::write) step = co_await move_once(session, *far, direction::read);
  if (!step) co_return step;
  co_return session.verify_reply(session.request.size);
}

}  // namespace

task<result<void>> write_window(const bench_session& session, const bool& over, tally& counted) {
  return move_many(session, direction::write, over, counted);
}

task<result<void>> read_window(const bench_session& session, const bool& over, tally& counted) {
  return move_many(session, direction::read, over, counted);
}

task<result<void>> add_to_window(const bench_session& session, const bool& over, tally& counted) {
  const auto far = co_await ask_for_window(session);
  if (!far) co_return failure(far.error());
  const auto first = co_await session.peer.fetch_add(*far, 0, 0);
  if (!first) co_return failure(first.error());
  // On shm, reading the clock takes longer than an addition.
  const std::uint64_t stride = session.peer.transport().kind == transport_kind::shm ? 16 : 1;
  time_point previous = std::chrono::steady_clock::now();
  do {
    for (std::uint64_t left = stride; left > 0; --left) {
      const auto found = co_await session.peer.fetch_add(*far, 0, 1);
      if (!found) co_return failure(found.error());
      if (const std::uint64_t expected = *first + counted.messages++; *found != expected) {
        co_return failure(errc::protocol,
                          fmt::format("the counter held {} instead of {}", *found, expected));
      }
    }
    const time_point moment = std::chrono::steady_clock::now();
    counted.times.record((moment - std::exchange(previous, moment)) / stride);
  } while (!over);
  co_return {};
}

}  // namespace rdmio::cli
