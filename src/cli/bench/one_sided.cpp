#include "cli/bench/one_sided.hpp"

#include <fmt/format.h>
#include <rdmio/when_all.hpp>

#include <vector>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

enum class direction { write, read };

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

transfer_operation move_once(const bench_session& session, const remote_window& far,
                             direction way) {
  const std::size_t size = session.request.size;
  return way == direction::write ? session.peer.write(session.source.view(0, size), far)
                                 : session.peer.read(session.destination.view(0, size), far);
}

task<result<void>> move_until(const bench_session& session, remote_window far, direction way,
                              const bool& over, tally& counted) {
  do {
    const auto moved = co_await move_once(session, far, way);
    if (!moved) co_return moved;
    ++counted.messages;
  } while (!over);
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
  while (lanes.size() < session.request.lanes())
    lanes.push_back(move_until(session, *far, way, over, counted));
  const time_point start = session.owner.now();
  const auto outcomes = co_await when_all(std::move(lanes));
  counted.span = {start, session.owner.now()};
  for (const result<void>& outcome : outcomes) {
    if (!outcome) co_return outcome;
  }

  if (way == direction::write) step = co_await move_once(session, *far, direction::read);
  if (!step) co_return step;
  co_return verify_echo(session.payload(), session.incoming.first(session.request.size));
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
  time_point previous = std::chrono::steady_clock::now();
  do {
    const auto found = co_await session.peer.fetch_add(*far, 0, 1);
    if (!found) co_return failure(found.error());
    if (const std::uint64_t expected = *first + counted.messages++; *found != expected) {
      co_return failure(errc::protocol,
                        fmt::format("the counter held {} instead of {}", *found, expected));
    }
    const time_point moment = std::chrono::steady_clock::now();
    counted.times.record(moment - std::exchange(previous, moment));
  } while (!over);
  co_return {};
}

}  // namespace rdmio::cli
