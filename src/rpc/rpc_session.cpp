#include "rpc/rpc_session.hpp"

#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {

rpc_session::rpc_session(std::shared_ptr<rpc_server> server, connection peer) noexcept
    : server_(std::move(server)), scheduler_(core_of(server_->owner)), peer_(std::move(peer)) {
  ++server_->sessions;
}

rpc_session::~rpc_session() {
  ending_ = true;
  // First, so that the card has let go of the handlers' buffers.
  peer_.abort();
  while (!calls_.empty()) const std::unique_ptr<served_call> unfinished(&calls_.pop_front());
  server_->bytes_held -= bytes_in_flight_;
  --server_->sessions;
}

task<result<>> rpc_session::serve() {
  root_ = scheduler_.running().root;
  auto outcome = co_await greet();
  if (outcome) outcome = co_await read();
  const bool orderly = outcome.error() == errc::end_of_stream;
  // A connection that has failed has logged its own cause.
  if (peer_.is_open() && outcome.error() == errc::protocol) {
    core_of(scheduler_).log().add(log_level::warning, [&] {
      return "RPC client " + peer_.peer_address() + ": " + outcome.error().message();
    });
  }
  if (!orderly) peer_.abort();

  ending_ = true;
  for (served_call* call = calls_.first(); call != nullptr;)
    std::exchange(call, calls_.after(*call))->cancel(errc::cancelled);
  while (!calls_.empty()) co_await call_end(*this, false);
  if (!orderly) co_return outcome;
  static_cast<void>(co_await peer_.close());
  co_return {};
}

task<result<>> rpc_session::greet() {
  const auto hello = co_await peer_.receive();
  if (!hello) co_return failure(hello.error());
  if (auto understood = decode_rpc_hello(hello->bytes()); !understood) co_return understood;
  const auto welcome = encode_rpc_welcome(server_->limits);
  co_return co_await peer_.send(welcome);
}

/// Ends only with an error.
task<result<>> rpc_session::read() {
  for (;;) {
    auto frame = co_await peer_.receive();
    if (!frame) [[unlikely]]
      co_return failure(frame.error());
    if (const char* const wrong = take_frame(std::move(*frame))) [[unlikely]]
      co_return failure(rpc_violation(wrong));
    // An honest client has no more ids than this, and takes its answers. Another is held up here.
    while (unsent_answers_ > server_->limits.calls || held_up()) [[unlikely]] {
      co_await call_end(*this, true);
      const auto going = co_await server_->owner.yield();
      if (!going) co_return going;
    }
  }
}

inline const char* rpc_session::take_frame(message&& frame) {
  const auto header = rpc_header::decode(frame.bytes());
  if (header.id >= by_id_.size()) [[unlikely]] {
    if (header.id >= server_->limits.calls) return "used an id past its limit";
    by_id_.resize(std::size_t{header.id} + 1);
  }
  if (header.type != rpc_type::call && header.type != rpc_type::timed_call) [[unlikely]]
    return header.type == rpc_type::cancel ? take_cancel(header) : "sent a malformed message";
  rpc_call_head head;
  const std::size_t size = frame.size();
  if (!head.decode(header, frame.bytes())) return "sent a malformed call";
  if (by_id_[header.id] != nullptr) return "used the id of a call that has no answer yet";
  if (!server_->limits.admit(bytes_in_flight_, size)) return "sent more bytes than its limit";
  add_call(header.id, size, {std::move(frame), head.size()}).begin(head);
  return nullptr;
}

const char* rpc_session::take_cancel(const rpc_header& header) {
  // If the call has been answered or never came, an empty one stands in for it.
  served_call* const found = by_id_[header.id];
  if (found == nullptr) {
    for (served_call* each = calls_.first(); each != nullptr; each = calls_.after(*each))
      each->release_if_answering(header.id);
  }
  served_call& call = found != nullptr ? *found : add_call(header.id, 0, {});
  if (call.released()) return "cancelled a call twice";
  call.release(header.code == static_cast<int>(errc::timed_out) ? errc::timed_out
                                                                : errc::cancelled);
  return nullptr;
}

inline served_call& rpc_session::add_call(std::uint32_t id, std::size_t size, rpc::payload&& body) {
  auto& call = *std::make_unique<served_call>(*this, id, size, std::move(body)).release();
  calls_.push_back(call);
  by_id_[id] = &call;
  bytes_in_flight_ += size;
  server_->bytes_held += size;
  return call;
}

bool rpc_session::place_or_queue(served_call& call) noexcept {
  if (queued_.empty() && placed_calls == 0 && !clogged() && server_->take_place()) [[likely]]
    return true;
  queued_.push_back(call);
  server_->join_line(*this);
  return false;
}

void rpc_session::free_id(std::uint32_t id, std::size_t size) noexcept {
  by_id_[id] = nullptr;
  bytes_in_flight_ -= size;
  server_->bytes_held -= size;
}

void rpc_session::answer_queued(std::size_t size) noexcept {
  ++unsent_answers_;
  unsent_bytes_ += size;
  server_->bytes_held += size;
}

void rpc_session::answer_left(std::size_t size) noexcept {
  --unsent_answers_;
  unsent_bytes_ -= size;
  server_->bytes_held -= size;
  if (wants_place()) server_->join_line(*this);
}

void rpc_session::call_ended() noexcept {
  if (!watcher_.empty()) [[unlikely]]
    scheduler_.make_ready(watcher_.pop_front());
}

bool rpc_session::call_end::start(const start_context& /*context*/) noexcept {
  session.watcher_.push_back(*this);
  return false;
}

void rpc_session::call_end::cancel(errc /*why*/) noexcept {
  if (stoppable) session.call_ended();
}

}  // namespace rdmio::detail
