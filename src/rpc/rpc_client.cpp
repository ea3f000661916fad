#include "rpc/rpc_client.hpp"

#include "api/connection_access.hpp"
#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {
namespace {

/// So that a call which kills each server while it arrives is not sent for ever.
constexpr int most_moves = 16;

/// How long calls wait for a server whose last attempt was slow to fail.
constexpr duration wait_for_doubtful_attempt = std::chrono::milliseconds(100);

error connection_has_gone() noexcept {
  return {errc::peer_closed, "the connection that it relies on takes no more calls"};
}

void fail_immovable(call_list& calls) noexcept {
  for (rpc_call* next = calls.first(); next != nullptr;) {
    rpc_call& call = *std::exchange(next, calls.after(*next));
    if (call.pinned_to != 0) {
      call.settle(as_not_run(connection_has_gone()));
    } else if (call.moves > most_moves) {
      call.settle(as_not_run({errc::refused, "one server after another has not taken it"}));
    }
  }
}

}  // namespace

rpc_client::rpc_client(loop& owner) : scheduler_(core_of(owner)), connector_(std::in_place, owner) {
  core_of(owner).attach(*this);
  transmit_later_.next = continuation::to<&rpc_client::transmit_waiting>(this);
}

rpc_client::rpc_client(loop& owner, std::vector<std::string> urls,
                       const rpc::client_options& options)
    : rpc_client(owner) {
  dialler_.emplace(owner, std::move(urls), options);
}

rpc_client::rpc_client(loop& owner, connection peer) : rpc_client(owner) {
  peer_ = std::move(peer);
}

rpc_client::~rpc_client() {
  // A forked child must not cancel its parent's calls.
  if (home() == nullptr || !core_of(scheduler_).inherited()) end();
}

connection rpc_client::end() noexcept {
  ended_ = errc::closed;
  current_ = nullptr;
  attempt_due_.stop();
  if (connector_) connector_->request_stop();
  while (!connections_.empty())
    std::unique_ptr<rpc_connection>(&connections_.pop_front())->fail(*ended_);
  fail_waiting(*ended_);
  return std::move(peer_);
}

void rpc_client::loop_ending() noexcept {
  end();
  transmit_later_.unlink();
  connector_.reset();
}

// Calls

bool rpc_client::submit(rpc_call& call) noexcept {
  if (call.send == nullptr) [[unlikely]] {
    if (current_ != nullptr) return true;
  } else if (call.method.text().empty()) [[unlikely]] {
    return call.refuse_unsent({errc::invalid_argument, "a method's name must have 1 to 255 bytes"});
  }
  if (current_ == nullptr) [[unlikely]] {
    if (ended_) return call.refuse_unsent(*ended_);
    if (attempt_is_late_ && call.send != nullptr)
      return call.refuse_unsent(*dialler_->last_failure());
  }
  if (call.pinned_to != 0 && (current_ == nullptr || call.pinned_to != connection_number_))
      [[unlikely]]
    return call.refuse_unsent(connection_has_gone());
  call.started_on = &scheduler_;
  call.waiting = true;
  if (call.limit != duration::max()) {
    call.deadline = later(core_of(scheduler_).now(), call.limit);
    call.alarm.start(scheduler_, call.deadline, continuation::to<&rpc_call::expire>(&call));
  }
  if (current_ != nullptr && waiting_.empty() && !awaits_refusals() &&
      current_->transmit(call, call.limit)) [[likely]]
    return false;
  waiting_.push_back(call);
  if (peer_.is_open() && call.send != nullptr) tie_to_writes(call);
  start_connecting();
  return false;
}

/// The connection does not know yet of a call that waits here, and so cannot drop it with a write.
void rpc_client::tie_to_writes(rpc_call& call) noexcept {
  const connection_core& carrier = connection_access::core(peer_);
  if (carrier.output().barring(call.tie.request)) return call.drop_with_write();
  if (!scheduler_.has_waiting_write(call.tie.request)) return;
  if (dialler_ && current_ == nullptr) return call.settle(as_not_run(connection_has_gone()));
  call.pinned_to = connection_number_;
  call.tie.connection = &carrier;
  call.tie.dropped = continuation::to<&rpc_call::drop_with_write>(&call);
  scheduler_.tie(call.tie);
}

inline bool rpc_client::awaits_refusals() const noexcept {
  if (connections_.has_one()) [[likely]]
    return connections_.front().may_hand_back();
  for (const rpc_connection* each = connections_.first(); each != nullptr;
       each = connections_.after(*each)) {
    if (each->may_hand_back()) return true;
  }
  return false;
}

void rpc_client::transmit_waiting() noexcept {
  while (current_ != nullptr && !waiting_.empty() && !awaits_refusals()) {
    rpc_call& call = waiting_.front();
    // Its send on the last connection must end first.
    if (call.sending) return;
    if (call.send == nullptr) {
      call.complete(scheduler_);
    } else if (!current_->transmit(call, call.alarm.running()
                                             ? call.deadline - core_of(scheduler_).now()
                                             : call.limit)) {
      return;
    }
  }
}

void rpc_client::transmit_soon() noexcept {
  if (!transmit_later_.linked()) scheduler_.make_ready(transmit_later_);
}

void rpc_client::withdraw(rpc_call& call, error cause) noexcept {
  if (dialler_ && dialler_->last_failure()) {
    cause = worded(cause.kind(), [&] {
      return cause.message() + " (the last attempt: " + dialler_->last_failure()->message() + ")";
    });
  }
  call.settle(as_not_run(cause));
  // Those behind it may fit. Not now, since they may be about to be cancelled with it.
  if (current_ != nullptr) transmit_soon();
}

void rpc_client::fail_waiting(const error& cause) noexcept {
  const error told = as_not_run(cause);
  while (!waiting_.empty()) waiting_.front().settle(told);
}

// Connections

void rpc_client::retire(const error& cause) noexcept {
  current_ = nullptr;
  if (!dialler_) return fail_waiting(ended_.emplace(cause));
  dialler_->move_on();
  fail_immovable(waiting_);
  if (!waiting_.empty()) start_connecting();
}

void rpc_client::requeue(call_list& unstarted) noexcept {
  for (rpc_call* each = unstarted.first(); each != nullptr; each = unstarted.after(*each))
    ++each->moves;
  fail_immovable(unstarted);
  unstarted.append(waiting_);
  waiting_.append(unstarted);
  if (ended_) return fail_waiting(*ended_);
  if (waiting_.empty()) return;
  transmit_soon();
  start_connecting();
}

void rpc_client::start_connecting() noexcept {
  if (current_ != nullptr || connector_->size() > 0) return;
  if (!had_memory([this] { connector_->spawn(keep_connecting()); })) fail_waiting(out_of_memory());
}

void rpc_client::stop_waiting_for_attempt() noexcept {
  attempt_is_late_ = true;
  for (rpc_call* next = waiting_.first(); next != nullptr;) {
    rpc_call& call = *std::exchange(next, waiting_.after(*next));
    if (call.send != nullptr) call.settle(as_not_run(*dialler_->last_failure()));
  }
}

task<> rpc_client::keep_connecting() {
  while (!waiting_.empty()) {
    if (const duration left = dialler_ ? dialler_->pause_left() : duration(); left > duration()) {
      static_cast<void>(co_await core_of(scheduler_).sleep(left));
      continue;
    }
    if (dialler_ && dialler_->is_doubtful())
      attempt_due_.start(scheduler_, wait_for_doubtful_attempt,
                         continuation::to<&rpc_client::stop_waiting_for_attempt>(this));
    result<> connected;
    try {
      connected = co_await connect_once();
    } catch (const std::bad_alloc&) {
      connected = failure(out_of_memory());
    }
    attempt_due_.stop();
    attempt_is_late_ = false;
    if (connected || ended_) co_return transmit_waiting();
    if (!dialler_) {
      peer_.abort();
      ended_ = connected.error();
    }
    if (ended_ || !dialler_->is_worth_waiting()) fail_waiting(connected.error());
  }
}

task<result<>> rpc_client::connect_once() {
  result<rpc_limits> limits;
  if (dialler_) {
    auto found = co_await dialler_->attempt();
    if (!found || ended_) co_return failure(found ? *ended_ : found.error());
    for (rpc_connection* each = connections_.first(); each != nullptr;
         each = connections_.after(*each))
      each->take_connection();
    peer_ = std::move(found->peer);
    limits = found->limits;
  } else {
    limits = co_await greet_server(peer_, connect_options().timeout);
    if (!limits || ended_) co_return failure(limits ? *ended_ : limits.error());
  }
  ++connection_number_;
  current_ = std::make_unique<rpc_connection>(*this, peer_, *limits).release();
  connections_.push_back(*current_);
  co_return {};
}

}  // namespace rdmio::detail
