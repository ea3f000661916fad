#include "rpc/rpc_client.hpp"

#include <rdmio/rpc/server.hpp>

#include <bit>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "loop/loop_core.hpp"
#include "rpc/small_frames.hpp"

namespace rdmio::detail {
namespace {

static_assert(rpc::max_method_size == UINT8_MAX, "a method_name holds that much");

task<result<>> send_call(rpc_call& call, connection& to, rpc_call_head head) {
  std::array<std::byte, rpc_call_head::largest> room;
  head.encode(call.id, room.data());
  auto sending = call.send(call, to, {room.data(), head.size()});
  co_return co_await sending;
}

task<result<rpc_limits>> greet_server(connection& peer) {
  const auto hello = encode_rpc_hello();
  const auto sent = co_await peer.send(hello);
  if (!sent) co_return failure(sent.error());
  const auto welcome = co_await peer.receive();
  if (!welcome) co_return failure(welcome.error());
  co_return decode_rpc_welcome(welcome->bytes());
}

/// For a caller, the end of the server's messages is not an orderly end.
error as_loss(const error& cause) {
  if (cause != errc::end_of_stream) return cause;
  return {errc::peer_closed, "the server closed the connection"};
}

error as_unsent(const error& cause) { return in_context(never_sent_prefix, cause); }

bool means_server_is_down(const error& cause) noexcept {
  return cause == errc::refused || cause == errc::unreachable || cause == errc::timed_out ||
         cause == errc::peer_lost || cause == errc::peer_closed || cause == errc::no_device;
}

}  // namespace

error unreadable_payload() noexcept {
  return {errc::unsupported, "a dma-buf cannot be a payload (expose it, and send its window)"};
}

scheduler* rpc_call::home() const noexcept { return client != nullptr ? client->home() : nullptr; }

bool rpc_call::submit(const start_context& context) noexcept {
  if (context.stopped()) return refuse_unsent(context.stop);
  tie.request = context.from.request;
  return client != nullptr ? client->submit(*this) : refuse_unsent(errc::closed);
}

bool rpc_call::refuse_unsent(const error& cause) noexcept { return refuse(as_unsent(cause)); }

void rpc_call::withdraw(error cause) noexcept { client->withdraw(*this, std::move(cause)); }

void rpc_call::drop_with_write() noexcept {
  if (client != nullptr && id == not_sent) withdraw(dropped_with_write(errc::cancelled));
}

void rpc_call::sent() noexcept {
  auto left = sending->finish();
  sending.reset();
  if (client == nullptr) return complete(*started_on);
  if (!left) withdraw(std::move(left.error()));
}

rpc_client::rpc_client(loop& owner, std::string_view url, const rpc::client_options& options)
    : scheduler_(core_of(owner)),
      loop_(owner),
      url_(url),
      greeting_(options.connect.greeting),
      device_(options.connect.connection.device),
      options_(options),
      pauses_(options.first_pause, options.longest_pause,
              options.seed != 0 ? options.seed : std::random_device()()),
      connector_(std::in_place, owner) {
  core_of(owner).attach(*this);
  transmit_later_.next = continuation::to<&rpc_client::transmit_waiting>(this);
  options_.connect.greeting = greeting_;
  options_.connect.connection.device = device_;
}

rpc_client::rpc_client(loop& owner, connection peer) : rpc_client(owner, {}, {.seed = 1}) {
  url_.reset();
  peer_ = std::move(peer);
}

rpc_client::~rpc_client() {
  // A forked child must not cancel its parent's calls.
  if (home() == nullptr || !core_of(scheduler_).inherited()) end();
}

connection rpc_client::end() noexcept {
  ended_ = errc::closed;
  if (connector_) connector_->request_stop();
  fail_sent(*ended_);
  fail_waiting(as_unsent(*ended_));
  return std::move(peer_);
}

void rpc_client::loop_ending() noexcept {
  end();
  transmit_later_.unlink();
  connector_.reset();
}

// Sending

bool rpc_client::submit(rpc_call& call) noexcept {
  if (ended_) [[unlikely]]
    return call.refuse_unsent(*ended_);
  if (call.send == nullptr) {
    if (open_) return true;
  } else if (call.method.text().empty()) [[unlikely]] {
    return call.refuse_unsent({errc::invalid_argument, "a method's name must have 1 to 255 bytes"});
  }
  call.started_on = &scheduler_;
  call.waiting = true;
  if (call.limit != duration::max()) {
    call.deadline = later(loop_.now(), call.limit);
    call.alarm.start(scheduler_, call.deadline, continuation::to<&rpc_call::expire>(&call));
  }
  if (open_ && waiting_.empty() && transmit(call, call.limit)) [[likely]]
    return false;
  waiting_.push_back(call);
  if (open_ && call.send != nullptr) tie_to_writes(call);
  start_connecting();
  return false;
}

/// The connection does not know yet of a call that waits here, and so cannot drop it with a write.
void rpc_client::tie_to_writes(rpc_call& call) noexcept {
  const connection_core& carrier = connection_access::core(peer_);
  if (carrier.output().barring(call.tie.request)) return call.drop_with_write();
  if (!scheduler_.has_waiting_write(call.tie.request)) return;
  call.tie.connection = &carrier;
  call.tie.dropped = continuation::to<&rpc_call::drop_with_write>(&call);
  scheduler_.tie(call.tie);
}

inline bool rpc_client::transmit(rpc_call& call, duration time_left) noexcept {
  rpc_call_head head{call.method.text(), {}};
  if (time_left != duration::max()) head.time_left = time_left;
  const std::size_t size = head.size() + call.size;
  if (size > largest_message_) [[unlikely]] {
    settle(call, as_unsent(too_large_for("call", size, largest_message_)));
    return true;
  }
  if (!limits_.admit(bytes_in_flight_, size)) return false;
  if (free_ids_.empty()) [[unlikely]] {
    if (slots_.size() == limits_.calls) return false;
    if (!add_slot()) {
      settle(call, as_unsent(out_of_memory()));
      return true;
    }
  }
  call.unlink();
  call.id = free_ids_.back();
  free_ids_.pop_back();
  slots_[call.id] = {&call, size, slot_state::called};
  bytes_in_flight_ += size;

  const auto fill = [&](std::byte* to) {
    head.encode(call.id, to);
    to += head.size();
    for (const byte_view part : call.parts) copy_bytes(std::exchange(to, to + part.size()), part);
  };
  if (!send_small_frame(peer_, size, call.is_independent, fill)) [[unlikely]]
    send_in_parts(call, head);
  return true;
}

bool rpc_client::add_slot() noexcept {
  return had_memory([this] {
    free_ids_.reserve(std::bit_ceil(slots_.size() + 1));
    slots_.emplace_back();
    free_ids_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  });
}

void rpc_client::send_in_parts(rpc_call& call, const rpc_call_head& head) noexcept {
  if (!had_memory([&] { call.sending.emplace(send_call(call, peer_, head)); })) {
    free_slot(call.id);
    return settle(call, as_unsent(out_of_memory()));
  }
  auto& sending = *call.sending;
  sending.next = continuation::to<&rpc_call::sent>(&call);
  if (sending.start({.loop = &scheduler_, .from = {&call, call.tie.request}}))
    scheduler_.make_ready(sending);
}

void rpc_client::transmit_waiting() noexcept {
  while (open_ && !waiting_.empty()) {
    rpc_call& call = waiting_.front();
    if (call.send == nullptr) {
      call.complete(scheduler_);
    } else if (!transmit(call, call.alarm.running() ? call.deadline - loop_.now() : call.limit)) {
      return;
    }
  }
}

void rpc_client::withdraw(rpc_call& call, error cause) noexcept {
  const errc why = cause == errc::timed_out ? errc::timed_out : errc::cancelled;
  if (call.id == rpc_call::not_sent && last_refusal_) {
    cause = worded(cause.kind(), [&] {
      return cause.message() + " (the last attempt: " + last_refusal_->message() + ")";
    });
  }
  if (call.id == rpc_call::not_sent) cause = as_unsent(cause);
  settle(call, std::move(cause));
  if (call.id == rpc_call::not_sent) {
    // Those behind it may fit. Not now, since they may be about to be cancelled with it.
    if (open_ && !transmit_later_.linked()) scheduler_.make_ready(transmit_later_);
    return;
  }
  // The server answers this whether or not the call has reached it, which we cannot always know.
  slots_[call.id].call = nullptr;
  slots_[call.id].state = slot_state::cancelled;
  send_cancel(call.id, why);
}

void rpc_client::send_cancel(std::uint32_t id, errc why) noexcept {
  const rpc_header header{id, rpc_type::cancel, static_cast<std::uint8_t>(why)};
  const auto sent = peer_.try_send(header.encode());
  // If the connection has ended, the reader learns that.
  if (sent || !peer_.is_open()) return;
  // No cancelled write may take it along, since the call's id stays taken until it is answered.
  const lineage_scope alone(scheduler_, {.request = scheduler_.new_request()});
  if (!had_memory([&] { peer_.send(header.encode()).then([](const result<>&) {}); })) peer_.abort();
}

inline void rpc_client::free_slot(std::uint32_t id) noexcept {
  bytes_in_flight_ -= std::exchange(slots_[id], {}).size;
  free_ids_.push_back(id);
}

// Receiving

bool rpc_client::read_next() noexcept {
  receive_operation& reading = reading_.emplace(peer_.receive());
  reading.next = continuation::to<&rpc_client::on_received>(this);
  return reading.start({});
}

void rpc_client::resume_reading() noexcept {
  if (read_next()) on_received();
}

void rpc_client::read_next_turn() noexcept {
  reading_->next = continuation::to<&rpc_client::resume_reading>(this);
  scheduler_.make_ready(*reading_);
}

void rpc_client::on_received() {
  do {
    reading_->leave_for_good();
    rpc_call* const finished = take_frame(reading_->outcome);
    if (!open_) return;
    if (finished == nullptr) continue;
    if (bytes_in_flight_ == 0 && waiting_.empty()) {
      // No other answer is due, so all else can wait. The ready queue has called us, and going on
      // saves a turn. It may destroy this client.
      read_next_turn();
      return finished->next();
    }
    scheduler_.make_ready(*finished);
  } while (read_next());
  transmit_waiting();
}

inline rpc_call* rpc_client::take_frame(result<message>& frame) noexcept {
  if (!frame) [[unlikely]] {
    lose(as_loss(frame.error()));
    return nullptr;
  }
  const auto header = rpc_header::decode(frame->bytes());
  const slot found = header.id < slots_.size() ? slots_[header.id] : slot{};
  const bool answer = header.type == rpc_type::reply || header.type == rpc_type::failure;
  if (!answer || found.state != slot_state::called) [[unlikely]] {
    if (found.state != slot_state::cancelled || (!answer && header.type != rpc_type::released)) {
      lose(rpc_violation("sent a message that answers no call"));
    } else if (!answer) {
      free_slot(header.id);
    }
    return nullptr;
  }
  rpc_call& call = *found.call;
  free_slot(header.id);
  pauses_.reset();
  if (header.type == rpc_type::reply) [[likely]] {
    call.outcome->frame_ = std::move(*frame);
    call.outcome->offset_ = rpc_header_size;
  } else {
    call.refuse(decode_rpc_failure(header, frame->bytes(), call.method.text()));
  }
  call.client = nullptr;
  call.alarm.stop();
  if (!call.sending) [[likely]]
    return &call;
  // A server that answers a call before it has all of it must not keep the caller waiting.
  call.sending->cancel(errc::cancelled);
  return nullptr;
}

// Failing

void rpc_client::settle(rpc_call& call, error cause) noexcept {
  call.refuse(std::move(cause));
  call.client = nullptr;
  call.alarm.stop();
  if (!call.sending) return call.complete(scheduler_);
  call.sending->cancel(errc::cancelled);
}

void rpc_client::fail_waiting(const error& cause) noexcept {
  while (!waiting_.empty()) settle(waiting_.front(), cause);
}

void rpc_client::fail_sent(const error& cause) noexcept {
  open_ = false;
  reading_.reset();
  for (const slot& used : slots_) {
    if (used.call != nullptr) settle(*used.call, cause);
  }
  slots_.clear();
  free_ids_.clear();
  bytes_in_flight_ = 0;
}

void rpc_client::lose(const error& cause) noexcept {
  peer_.abort();
  fail_sent(in_context("the call may or may not have run", cause));
  if (!url_) return fail_waiting(as_unsent(ended_.emplace(cause)));
  next_attempt_ = later(loop_.now(), pauses_.next());
  if (!waiting_.empty()) start_connecting();
}

// Connecting

void rpc_client::start_connecting() noexcept {
  if (open_ || connector_->size() > 0) return;
  if (!had_memory([this] { connector_->spawn(keep_connecting()); }))
    fail_waiting(as_unsent(out_of_memory()));
}

task<> rpc_client::keep_connecting() {
  while (!waiting_.empty()) {
    if (const time_point now = loop_.now(); now < next_attempt_) {
      static_cast<void>(co_await loop_.sleep(next_attempt_ - now));
      continue;
    }
    result<> connected;
    try {
      connected = co_await connect_once();
    } catch (const std::bad_alloc&) {
      connected = failure(out_of_memory());
    }
    if (ended_) co_return peer_.abort();
    if (connected) {
      open_ = true;
      last_refusal_.reset();
      if (read_next()) scheduler_.make_ready(*reading_);
      co_return transmit_waiting();
    }
    peer_.abort();
    const error& cause = last_refusal_.emplace(connected.error());
    next_attempt_ = later(loop_.now(), pauses_.next());
    if (!url_) ended_ = cause;
    if (ended_ || !options_.wait_for_server || !means_server_is_down(cause))
      fail_waiting(as_unsent(cause));
  }
}

task<result<>> rpc_client::connect_once() {
  if (url_) {
    auto made = co_await connect(loop_, *url_, options_.connect);
    if (!made) co_return failure(made.error());
    peer_ = std::move(*made);
  }
  const auto limits = co_await greet_server(peer_).timeout(options_.connect.timeout);
  if (!limits) {
    co_return failure(
        in_context("no RPC handshake with " + peer_.peer_address(), as_loss(limits.error())));
  }
  limits_ = *limits;
  largest_message_ = peer_.max_message_size();
  co_return {};
}

}  // namespace rdmio::detail
