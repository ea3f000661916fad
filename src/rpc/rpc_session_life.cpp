// The part of `rpc_session` that greets a client, sends it away in a drain, and ends.

#include <rdmio/shield.hpp>
#include <rdmio/when_any.hpp>

#include "base/failure.hpp"
#include "loop/loop_core.hpp"
#include "rpc/rpc_session.hpp"

namespace rdmio::detail {
namespace {

/// For a client that is owed nothing but a last word, which the transport delivers anyway. One
/// whose loop does not run never confirms that.
constexpr duration short_goodbye = std::chrono::milliseconds(250);

}  // namespace

rpc_session::rpc_session(std::shared_ptr<rpc_server> server, connection peer) noexcept
    : server_(std::move(server)), scheduler_(core_of(server_->owner)), client_(std::move(peer)) {
  server_->sessions.push_back(*this);
  ++server_->group->clients;
}

rpc_session::~rpc_session() {
  ending_ = true;
  // First, so that the card has let go of the handlers' buffers.
  peer().abort();
  while (!calls_.empty()) const std::unique_ptr<served_call> unfinished(&calls_.pop_front());
  server_->bytes_held -= bytes_in_flight_;
  --server_->group->clients;
}

task<result<>> rpc_session::serve() {
  root_ = scheduler_.running().root;
  server_group& group = *server_->group;
  busy_.emplace(group);
  // Made now, so that a lack of memory cannot keep it from running.
  auto disconnect_hook = run_hook(server_->on_disconnect, "on_disconnect");
  auto [first, left, read, overdue] =
      co_await when_any(leave_on_drain(), greet_and_read(), group.overdue.wait());
  result<> outcome = first == 0 ? *left : first == 1 ? *read : *overdue;
  if (first == 2 && outcome) outcome = failure(errc::timed_out, "the drain's time is up");
  const bool client_has_left = !outcome && outcome.error() == errc::end_of_stream;
  if (client_has_left) outcome = {};
  // A connection that has failed has logged its own cause.
  if (!outcome && peer().is_open() && outcome.error() == errc::protocol) warn(outcome.error());
  if (!outcome) peer().abort();

  if (first == 2 && group.overdue.is_set() && (!calls_.empty() || owes_answers_))
    group.dropped_answers = true;
  ending_ = true;
  for (served_call* call = calls_.first(); call != nullptr;)
    std::exchange(call, calls_.after(*call))->cancel(errc::cancelled);
  while (!calls_.empty()) static_cast<void>(co_await shield(call_end(*this)));
  const bool owes = owes_answers_ && !client_has_left;
  const duration limit = leaving_ && !owes ? short_goodbye : duration::max();
  const auto closing = co_await when_any(peer().close().timeout(limit), group.overdue.wait());
  if (owes && std::get<0>(closing) == 1) group.dropped_answers = true;
  if (admitted_) {
    const auto done = co_await shield(std::move(disconnect_hook));
    if (!done) warn(in_context("on_disconnect failed", done.error()));
  }
  co_return outcome;
}

task<result<>> rpc_session::greet_and_read() {
  const auto hello = co_await peer().receive();
  if (!hello) co_return failure(hello.error());
  if (auto understood = decode_rpc_hello(hello->bytes()); !understood) co_return understood;
  const auto [first, hooked, closed] =
      co_await when_any(run_hook(server_->on_connect, "on_connect"), peer().closed());
  if (!hooked) co_return failure(*closed ? errc::peer_closed : closed->error());
  const result<>& admitted = *hooked;
  if (!admitted) {
    const rpc_header header{0, rpc_type::failure,
                            static_cast<std::uint8_t>(admitted.error().kind())};
    const std::string text =
        encode_rpc_failure(admitted.error(), peer().max_message_size() - rpc_header_size);
    static_cast<void>(co_await peer().send(header.encode(), text).timeout(short_goodbye));
    static_cast<void>(co_await peer().close().timeout(short_goodbye));
    co_return admitted;
  }
  admitted_ = true;
  const auto welcome = encode_rpc_welcome(server_->limits);
  const auto sent = co_await peer().send(welcome);
  if (!sent) co_return sent;
  greeted_ = true;
  call_ended();
  co_return co_await read();
}

task<result<>> rpc_session::run_hook(rpc_hook& hook, const char* name) {
  if (!hook) co_return {};
  try {
    co_return co_await hook(client_);
  } catch (...) {
    co_return failure(thrown_by(name));
  }
}

task<result<>> rpc_session::leave_on_drain() {
  const auto going = co_await server_->group->draining.wait();
  if (!going) co_return going;
  // A welcome that has had to wait for room may have left by now, and calls may be on their way.
  if (admitted_ && !greeted_) static_cast<void>(co_await call_end(*this).timeout(short_goodbye));
  if (!greeted_) co_return failure(server_is_draining());
  leaving_ = true;
  owes_answers_ = unsent_answers_ > 0;
  notify(rpc_type::going_away);
  while (!queued_.empty()) queued_.pop_front().decline();
  const auto [first, said, stalled] = co_await when_any(say_drained(), watch_for_stall());
  co_return first == 0 ? *said : *stalled;
}

task<result<>> rpc_session::say_drained() {
  while (!calls_.empty()) {
    if (const auto going = co_await call_end(*this); !going) co_return going;
  }
  // It passes no answer, so the client knows that a call without one has not run.
  co_return co_await peer().send(rpc_header{0, rpc_type::drained}.encode());
}

/// A client whose loop does not run returns no credit, so even a last word may find no room.
task<result<>> rpc_session::watch_for_stall() {
  for (int idle_looks = 0; idle_looks < 3;) {
    const auto waited = co_await core_of(scheduler_).sleep(short_goodbye / 2);
    if (!waited) co_return waited;
    std::size_t calls = 0;
    for (const auto* each = calls_.first(); each != nullptr; each = calls_.after(*each)) ++calls;
    idle_looks = owes_answers_ || calls > unsent_answers_ ? 0 : idle_looks + 1;
  }
  co_return failure(errc::timed_out, "the client takes nothing, and is owed no answer");
}

void rpc_session::notify(rpc_type step) noexcept {
  // No handler's write may take it along.
  const lineage_scope alone(scheduler_, {.request = scheduler_.new_request()});
  const auto ignore = [](const result<>& /*sent*/) {};
  const bool started = had_memory([&] {
    auto notice = peer().send(rpc_header{0, step}.encode());
    step == rpc_type::going_away ? std::move(notice).independent().then(ignore)
                                 : std::move(notice).then(ignore);
  });
  if (!started) peer().abort();
}

error rpc_session::thrown_by(std::string_view what) noexcept {
  error cause(errc::io_error, "the handler threw something that is not a std::exception");
  try {
    throw;
  } catch (const std::bad_expected_access<error>& thrown) {
    return thrown.error();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& thrown) {
    cause =
        worded(errc::io_error, [&] { return std::string("the handler threw: ") + thrown.what(); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): `cause` says all that is known
  }
  // This is a fault in the server, which would otherwise be seen only by the client.
  warn(in_context(what, cause));
  return cause;
}

void rpc_session::warn(const error& cause) noexcept {
  core_of(scheduler_).log().add(log_level::warning, [&] {
    return "RPC client " + peer().peer_address() + ": " + cause.message();
  });
}

}  // namespace rdmio::detail
