#include "rpc/rpc_dialler.hpp"

#include <rdmio/when_quorum.hpp>

#include "base/failure.hpp"
#include "loop/timer_queue.hpp"
#include "rpc/rpc_connection.hpp"

namespace rdmio::detail {
namespace {

/// An address gets this long before the next is tried beside it.
constexpr duration head_start = std::chrono::milliseconds(250);
/// Short enough for a call to wait for, so that it need not go by an old failure.
constexpr duration shortest_pause = std::chrono::milliseconds(5);
/// After an attempt that takes longer to fail, calls do not wait out the next.
constexpr duration prompt_failure = std::chrono::milliseconds(250);

bool means_server_is_down(const error& cause) noexcept {
  return cause == errc::refused || cause == errc::unreachable || cause == errc::timed_out ||
         cause == errc::peer_lost || cause == errc::peer_closed || cause == errc::no_device;
}

task<result<rpc_limits>> exchange_greetings(connection& peer) {
  const auto hello = encode_rpc_hello();
  const auto sent = co_await peer.send(hello);
  if (!sent) co_return failure(sent.error());
  const auto welcome = co_await peer.receive();
  if (!welcome) co_return failure(welcome.error());
  co_return decode_rpc_welcome(welcome->bytes());
}

/// Its kind is that of the last server to be found down, since waiting may help if any is.
error combine(std::span<const indexed<error>> failures) {
  const indexed<error>* named = &failures.front();
  for (const indexed<error>& each : failures) {
    if (means_server_is_down(each.result)) named = &each;
  }
  std::string others;
  for (const indexed<error>& each : failures.first(std::min<std::size_t>(failures.size(), 8))) {
    if (&each != named) others += (others.empty() ? "" : "; ") + each.result.message();
  }
  return others.empty() ? named->result
                        : in_context("no address answers (" + others + ")", named->result);
}

}  // namespace

task<result<rpc_limits>> greet_server(connection& peer, duration limit) {
  auto limits = co_await exchange_greetings(peer).timeout(limit);
  if (limits) co_return limits;
  co_return failure(
      in_context("no RPC handshake with ", peer.peer_address(), as_loss(limits.error())));
}

rpc_dialler::rpc_dialler(loop& owner, std::vector<std::string> urls,
                         const rpc::client_options& options)
    : loop_(owner),
      urls_(std::move(urls)),
      kept_(options.connect),
      options_(options),
      pauses_(options.first_pause, options.longest_pause,
              options.seed != 0 ? options.seed : std::random_device()()) {
  options_.connect = kept_.view();
}

duration rpc_dialler::pause_left() const noexcept {
  const time_point now = loop_.now();
  return now < next_attempt_ ? next_attempt_ - now : duration::zero();
}

void rpc_dialler::pause() noexcept {
  next_attempt_ =
      later(loop_.now(), options_.wait_for_server ? pauses_.next()
                                                  : std::min(shortest_pause, options_.first_pause));
}

void rpc_dialler::move_on() noexcept {
  current_ = (current_ + 1) % urls_.size();
  // Only servers that keep ending connections without an answer make a client with a choice pause.
  const bool in_a_row = std::exchange(unanswered_, true);
  if (in_a_row || urls_.size() == 1) pause();
}

bool rpc_dialler::is_worth_waiting() const noexcept {
  return options_.wait_for_server && last_failure_ && means_server_is_down(*last_failure_);
}

bool rpc_dialler::is_doubtful() const noexcept { return loop_.now() < doubtful_until_; }

task<result<greeted_server>> rpc_dialler::attempt() {
  const time_point began = loop_.now();
  result<greeted_server> found = failure(out_of_memory());
  try {
    const std::vector<event> turns(urls_.size());
    auto dialling = when_quorum(
        1, std::views::iota(std::size_t{0}, urls_.size()) |
               std::views::transform([&](std::size_t place) { return dial(place, turns); }));
    auto outcome = co_await dialling;
    if (outcome) current_ = (current_ + outcome.succeeded.front().index) % urls_.size();
    found =
        outcome ? std::move(outcome.succeeded.front().result) : failure(combine(outcome.failed));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `found` says so
  }
  doubtful_until_ = time_point::min();
  last_failure_.reset();
  if (found) co_return found;
  const error& cause = last_failure_.emplace(found.error());
  const bool slow =
      loop_.now() - began > prompt_failure && cause != errc::refused && means_server_is_down(cause);
  pause();
  if (slow && !options_.wait_for_server)
    doubtful_until_ = later(loop_.now(), options_.longest_pause);
  co_return found;
}

task<result<greeted_server>> rpc_dialler::dial(std::size_t place, std::span<const event> turns) {
  // Its turn comes when the one before has failed or had its head start.
  if (place > 0) static_cast<void>(co_await turns[place].wait().timeout(place * head_start));
  auto peer = co_await connect(loop_, urls_[(current_ + place) % urls_.size()], options_.connect);
  result<rpc_limits> limits = failure(errc::closed);
  if (peer) limits = co_await greet_server(*peer, options_.connect.timeout);
  if (limits) co_return greeted_server{std::move(*peer), *limits};
  if (place + 1 < turns.size()) turns[place + 1].set();
  co_return failure(peer ? limits.error() : peer.error());
}

}  // namespace rdmio::detail
