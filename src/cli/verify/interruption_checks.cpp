// Transfers that are ended early. Their memory holds one pattern at both ends, and gets another the
// moment that it is its owner's again. So a late access shows, whichever way it goes.

#include <fmt/format.h>
#include <rdmio/task_group.hpp>
#include <rdmio/when_all.hpp>

#include <array>
#include <vector>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/verify/checks.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;
using namespace std::chrono_literals;

/// Small, so that a new pattern is in place before a late access would come.
constexpr std::size_t scene_size = verify_settings::least_size;
/// How long to wait for such an access.
constexpr duration settling_time = 5ms;
/// Where a bystander's bytes start. No message goes there, since the destination of a receive may
/// hold anything until it is done.
constexpr std::size_t bystander_offset = scene_size - 2048;

std::string_view name_of(verb way) { return way == verb::read ? "read" : "write"; }

/// A window of the server's and as much memory here, with the same pattern in both.
struct scene {
  static task<scene> open(verification& run) {
    probe link = co_await probe::open(run, scene_size, true);
    scene opened{std::move(link)};
    co_await opened.renew();
    co_return opened;
  }

  task<> renew() {
    far = co_await link.expose_there(0, scene_size);
    ended = false;
    seed = link.run.new_seed();
    fill_pattern(link.local.bytes(), seed);
    co_await link.ask({verb::fill, 0, scene_size, seed});
    // A first transfer may wait for a registration or a queue pair. Later ones go to the card.
    link.run.step = "a first read";
    (co_await move(verb::read)).value();
  }

  /// Moves all of the window, many times over if it is to last.
  transfer_operation move(verb way, std::size_t times = 1) {
    const std::vector<rdmio::transfer> ranges(times, {0, 0, scene_size});
    return way == verb::read ? link.peer.read(link.local.view(), far, ranges)
                             : link.peer.write(link.local.view(), far, ranges);
  }

  /// Takes the local memory into other use.
  std::uint64_t reuse() {
    const std::uint64_t other = link.run.new_seed();
    fill_pattern(link.local.bytes(), other);
    return other;
  }

  /// Neither end may have got the other's pattern since.
  task<> require_untouched(std::uint64_t here, std::uint64_t there) {
    link.run.step = "the memory after " + link.run.step;
    // The answer also shows that the connection works.
    co_await link.ask({verb::check, 0, scene_size, there});
    (co_await link.run.owner.sleep(settling_time)).value();
    co_await link.ask({verb::check, 0, scene_size, there});
    check_pattern(link.local.bytes(), here).value();
    fill_pattern(link.local.bytes(), seed);
  }

  /// Takes the message that `verb::give` has asked for.
  task<> take_message() {
    const message arrived = (co_await link.peer.receive()).value();
    require(arrived.size() == scene_size, fmt::format("{} bytes arrived", arrived.size()));
    check_pattern(arrived.bytes(), seed).value();
    co_await link.answer();
  }

  probe link;
  remote_window far = {};
  std::uint64_t seed = 0;
  /// Whether the server has said that the window has ended.
  bool ended = false;
};

/// Another request on the same connection, which reads and writes until it is told to leave.
class bystander {
 public:
  explicit bystander(scene& shared)
      : shared_(shared),
        page_(shared.link.peer.allocate(scene_size - bystander_offset).value()),
        work_(shared.link.run.owner) {
    work_.spawn(stand_by());
  }

  std::uint64_t operations() const noexcept { return count_; }

  task<> leave() {
    leaving_ = true;
    shared_.link.run.step = "another request's transfers meanwhile";
    co_await work_.join();
    outcome_.value();
  }

 private:
  task<> stand_by() {
    connection& peer = shared_.link.peer;
    std::vector<std::byte> whole(scene_size);
    fill_pattern(whole, shared_.seed);
    const std::span expected = std::span(whole).subspan(bystander_offset);
    do {
      std::ranges::fill(page_.bytes(), std::byte{});
      outcome_ = co_await peer.read(page_, shared_.far, bystander_offset);
      if (outcome_) outcome_ = verify_echo(expected, page_.bytes());
      if (outcome_) outcome_ = co_await peer.write(page_, shared_.far, bystander_offset);
      count_ += 2;
    } while (outcome_ && !leaving_);
  }

  scene& shared_;
  buffer page_;
  result<void> outcome_;
  bool leaving_ = false;
  std::uint64_t count_ = 0;
  task_group work_;
};

/// Whether its deadline has ended it. It may also have been done in time.
template <class T>
bool was_cancelled(const result<T>& outcome) {
  if (outcome || outcome.error() != errc::timed_out) (void)outcome.value();
  return !outcome;
}

task<> cancel_transfer(scene& stage, verb way, duration delay) {
  stage.link.run.step = fmt::format("a cancelled {}", name_of(way));
  // As long as it must be to outlast its deadline on this link.
  bool cancelled = false;
  for (std::size_t times = 4; times <= 4096 && !cancelled; times *= 4)
    cancelled = was_cancelled(co_await stage.move(way, times).timeout(delay));
  require(cancelled, "it outlasted its deadline");
  co_await stage.require_untouched(stage.reuse(), stage.seed);
}

/// The message must arrive as it was, or not at all.
task<bool> cancel_send(scene& stage, duration delay) {
  probe& link = stage.link;
  link.run.step = "a cancelled send";
  co_await link.post({verb::take, 0, bystander_offset, stage.seed});
  const bool cancelled =
      was_cancelled(co_await link.peer.send(link.local.view(0, bystander_offset)).timeout(delay));
  const std::uint64_t other = stage.reuse();
  if (cancelled) {
    std::vector<std::byte> again(bystander_offset);
    fill_pattern(again, stage.seed);
    (co_await link.peer.send(again)).value();
  }
  co_await link.answer();
  co_await stage.require_untouched(other, stage.seed);
  co_return cancelled;
}

/// The next receive must get the message, whether or not that was `under_way` already.
task<bool> cancel_receive(scene& stage, duration delay, bool under_way) {
  probe& link = stage.link;
  link.run.step = "a cancelled receive";
  if (under_way) co_await link.post({verb::give, 0, scene_size});
  const bool cancelled =
      was_cancelled(co_await link.peer.receive_into(link.local.view()).timeout(delay));
  const std::uint64_t other = stage.reuse();
  if (!under_way) co_await link.post({verb::give, 0, scene_size});
  if (cancelled) {
    co_await stage.take_message();
  } else {
    co_await link.answer();
  }
  co_await stage.require_untouched(other, stage.seed);
  co_return cancelled;
}

/// It must be refused once the server has said that the window has ended, if not before.
task<> move_until_refused(scene& stage, verb way, result<void>& moved) {
  for (bool last = false; moved && !last;) {
    last = stage.ended;
    moved = co_await stage.move(way);
  }
}

task<> end_window_under(scene& stage, verb way, verb ending) {
  verification& run = stage.link.run;
  run.step = fmt::format("{}s on a window that is {}", name_of(way),
                         ending == verb::revoke ? "revoked" : "destroyed");
  std::array<result<void>, 4> outcomes;
  task_group lanes(run.owner);
  for (result<void>& moved : outcomes) lanes.spawn(move_until_refused(stage, way, moved));
  (co_await run.owner.yield()).value();
  const std::uint64_t other = run.new_seed();
  co_await stage.link.ask({ending, 0, scene_size, other});
  stage.ended = true;
  co_await lanes.join();
  for (const result<void>& moved : outcomes) require_failure(moved, errc::access_denied);
  co_await stage.require_untouched(stage.seed, other);
}

task<> abort_now(connection& peer) {
  peer.abort();
  co_return;
}

}  // namespace

task<conclusion> check_cancellation(verification& run) {
  scene stage = co_await scene::open(run);
  bystander other(stage);
  (co_await run.owner.yield()).value();
  unsigned cancelled = 0;
  constexpr std::array<duration, 3> delays{1us, 50us, 1ms};
  for (const duration delay : delays) {
    co_await cancel_transfer(stage, verb::read, delay);
    co_await cancel_transfer(stage, verb::write, delay);
    cancelled += 2;
    if (co_await cancel_send(stage, delay)) ++cancelled;
    if (co_await cancel_receive(stage, delay, true)) ++cancelled;
  }
  if (co_await cancel_receive(stage, delays.back(), false)) ++cancelled;
  co_await other.leave();
  co_return co_await stage.link.pass(
      fmt::format("{} cancelled operations left their memory alone, and spared {} others",
                  cancelled, other.operations()));
}

task<conclusion> check_revocation(verification& run) {
  scene stage = co_await scene::open(run);
  for (const verb ending : {verb::revoke, verb::destroy}) {
    for (const verb way : {verb::read, verb::write}) {
      co_await end_window_under(stage, way, ending);
      co_await stage.renew();
    }
  }
  co_return co_await stage.link.pass("nothing was read or written after a window had ended");
}

task<conclusion> check_reconnection(verification& run) {
  scene old = co_await scene::open(run);
  run.step = "aborting a connection during a read";
  const auto outcomes = co_await when_all(old.move(verb::read), abort_now(old.link.peer));
  const std::uint64_t other = old.reuse();
  require_failure(std::get<0>(outcomes), errc::closed);

  scene fresh = co_await scene::open(run);
  run.step = "a read of the old connection's window on a new one";
  require_failure(co_await fresh.link.peer.read(fresh.link.local.view(), old.far),
                  errc::access_denied);
  co_await fresh.link.exchange(scene_size);
  run.step = "the memory of the aborted read";
  check_pattern(old.link.local.bytes(), other).value();
  co_return co_await fresh.link.pass("a new connection works after one was aborted during a read");
}

task<conclusion> check_failover(verification& run) {
  if (run.report.path->kind != transport_kind::rdma)
    co_return conclusion{check_status::skipped, "only RDMA replaces a connection's path"};
  scene stage = co_await scene::open(run);
  bystander other(stage);
  (co_await run.owner.yield()).value();
  run.step = "a read that was destroyed, which stops the queue pair";
  co_await stage.link.post({verb::give, 0, scene_size});
  {
    task_group doomed(run.owner);
    doomed.spawn(stage.move(verb::read));
  }
  const std::uint64_t reused = stage.reuse();
  co_await stage.take_message();
  co_await stage.require_untouched(reused, stage.seed);
  co_await other.leave();
  if (stage.link.peer.stats().failovers == 0) {
    co_return conclusion{check_status::skipped,
                         "the card did not hold a read's memory, so no queue pair had to stop"};
  }

  run.step = "a read on the new queue pair";
  stage.reuse();
  (co_await stage.move(verb::read)).value();
  check_pattern(stage.link.local.bytes(), stage.seed).value();
  co_await stage.link.exchange(scene_size);
  co_return co_await stage.link.pass("a new queue pair took over, and nothing was lost");
}

}  // namespace rdmio::cli
