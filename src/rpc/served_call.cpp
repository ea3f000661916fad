#include "rpc/served_call.hpp"

#include <rdmio/detail/rpc_call.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "loop/loop_core.hpp"
#include "loop/timer_queue.hpp"
#include "rpc/rpc_session.hpp"
#include "rpc/small_frames.hpp"

// NOLINTBEGIN(bugprone-exception-escape): a reply's body is never valueless, so visiting it is safe
namespace rdmio::detail {

served_call::served_call(rpc_session& session, std::uint32_t id, std::size_t size,
                         rpc::payload&& body) noexcept
    : session_(session),
      context_{.loop = &session.home(), .from = {session.root(), session.home().new_request()}},
      id_(id),
      size_(size),
      request_{std::move(body), {}, time_point::max(), session.peer(), session.client()} {}

served_call::~served_call() {
  running_.reset();
  sending_.reset();
  if (method_ != nullptr) [[likely]]
    method_->counters.count(core_of(session_.home()).note_time() - arrival_,
                            failed_ || stop_ != errc{} || session_.ending());
  list_hook<served_call>::unlink();
  operation_node::unlink();
  if (stage_ == stage::placed || stage_ == stage::running) session_.server().return_place();
  if (stage_ == stage::sending) session_.answer_left(size_);
  session_.call_ended();
}

void served_call::begin(const rpc_call_head& head) noexcept {
  if (session_.leaving()) [[unlikely]]
    return decline();
  rpc_server& server = session_.server();
  rpc_server::method* const found = server.find(head.method);
  if (found == nullptr) [[unlikely]]
    return answer(failure(errc::unsupported, "there is no such method"));
  request_.method = found->first;
  method_ = &found->second;
  // Reading the clock here would add a tenth to the quickest calls.
  arrival_ = core_of(session_.home()).recent_time();
  if (head.time_left) {
    request_.deadline = later(server.owner.now(), *head.time_left);
    alarm_.start(session_.home(), request_.deadline, continuation::to<&served_call::expire>(this));
  }
  if (session_.place_or_queue(*this)) [[likely]]
    run();
}

void served_call::decline() noexcept {
  method_ = nullptr;
  answer(failure(server_is_draining()));
}

void served_call::take_place() noexcept {
  stage_ = stage::placed;
  ++session_.placed_calls;
  next = continuation::to<&served_call::run_placed>(this);
  session_.home().make_ready(*this);
}

void served_call::run_placed() noexcept {
  --session_.placed_calls;
  run();
}

void served_call::run() noexcept {
  stage_ = stage::running;
  if (stop_ != errc{}) [[unlikely]]
    return answer(failure(stop_));
  has_run_ = true;
  session_.home().enter(context_.from);
  try {
    running_.emplace(method_->answer(request_));
  } catch (...) {
    return answer(failure(thrown_by_handler()));
  }
  running_->next = continuation::to<&served_call::handler_finished>(this);
  if (running_->start(context_)) handler_finished();
}

void served_call::release(errc why) noexcept {
  released_ = true;
  cancel(why);
}

void served_call::cancel(errc why) noexcept {
  if (stop_ == errc{}) stop_ = why;
  switch (stage_) {
    case stage::waiting: return answer(failure(why));
    case stage::placed: return;
    case stage::running: return running_->cancel(why);
    case stage::sending: return sending_->cancel(why);
  }
}

error served_call::thrown_by_handler() noexcept {
  std::string name;
  had_memory([&] { name = "method " + quote(request_.method); });
  return session_.thrown_by(name);
}

[[gnu::cold]] result<rpc::reply> served_call::take_outcome() noexcept {
  try {
    return running_->finish();
  } catch (...) {
    return failure(thrown_by_handler());
  }
}

void served_call::handler_finished() noexcept {
  if (result<rpc::reply>* const outcome = running_->value_in_place()) [[likely]]
    return answer(std::move(*outcome));
  answer(take_outcome());
}

inline byte_view served_call::bytes_of(const rpc::reply::body_type& part) noexcept {
  return std::visit([](const auto& body) { return view_of(body); }, part);
}

inline std::span<const rpc::reply::body_type> served_call::tail_of(
    const rpc::reply& content) noexcept {
  if (!content.tail_) [[likely]]
    return {};
  return content.tail_->parts;
}

memory_view served_call::registered(const rpc::reply::body_type& part) {
  return std::visit(
      []<class Body>(const Body& body) -> memory_view {
        if constexpr (std::same_as<Body, rpc::payload>) {
          return body.view();
        } else {
          return body;
        }
      },
      part);
}

void served_call::answer(result<rpc::reply>&& outcome) noexcept {
  // The client may use the id again as soon as it has the answer.
  session_.free_id(id_, size_);
  if (session_.ending()) [[unlikely]]
    return destroy();
  if (released_) [[unlikely]] {
    drop_body();
    become_new_request();
    return send({id_, rpc_type::released}, {});
  }
  if (!outcome) [[unlikely]]
    return answer_failure(outcome.error());
  const auto unreadable = [](const rpc::reply::body_type& part) {
    const auto* const view = std::get_if<held_view>(&part);
    return view != nullptr && on_device(*view);
  };
  if (unreadable(outcome->body_) || std::ranges::any_of(tail_of(*outcome), unreadable))
    return answer_failure(unreadable_payload());
  send({id_, rpc_type::reply}, std::move(*outcome));
}

/// So that no write of the handler's takes the next answer along.
void served_call::become_new_request() noexcept {
  context_.from.request = session_.home().new_request();
}

void served_call::drop_body() noexcept {
  const rpc::payload dropped(std::move(request_.body));
  size_ = 0;
}

void served_call::answer_failure(const error& cause) noexcept {
  drop_body();
  failed_ = true;
  // The handshake has shown that a message can be longer than a header.
  const std::size_t room = request_.peer.max_message_size() - rpc_header_size;
  rpc::reply text;
  had_memory([&] { text = encode_rpc_failure(cause, room); });
  send({id_, has_run_ ? rpc_type::failure : rpc_type::not_run,
        static_cast<std::uint8_t>(cause.kind())},
       std::move(text));
}

void served_call::send(rpc_header header, rpc::reply&& content) noexcept {
  connection& peer = request_.peer;
  if (has_run_ && !released_) session_.note_answer();
  const byte_view head = view_of(content.head_);
  const byte_view body = bytes_of(content.body_);
  std::size_t size = rpc_header_size + head.size() + body.size();
  for (const auto& part : tail_of(content)) size += bytes_of(part).size();
  const auto fill = [&](std::byte* to) {
    copy_bytes(to, header.encode());
    to += rpc_header_size;
    const auto put = [&to](byte_view part) {
      copy_bytes(std::exchange(to, to + part.size()), part);
    };
    put(head);
    put(body);
    for (const auto& part : tail_of(content)) put(bytes_of(part));
  };
  if (send_small_frame(peer, size, true, fill)) [[likely]]
    return destroy();
  if (size > peer.max_message_size())
    return answer_failure(too_large_for("reply", size, peer.max_message_size()));
  alarm_.stop();
  operation_node::unlink();
  // Counted first, so that the place does not go to a client that takes no more replies.
  session_.answer_queued(size_ += size);
  if (std::exchange(stage_, stage::sending) == stage::running) session_.server().return_place();
  // `released` frees the id, and so must not pass an earlier answer with it.
  const bool independent = header.type != rpc_type::released &&
                           !session_.home().has_waiting_write(context_.from.request);
  if (!had_memory([&] {
        sending_.emplace(send_in_parts(peer, header.encode(), std::move(content), independent));
      })) {
    peer.abort();
    return destroy();
  }
  sending_->next = continuation::to<&served_call::sent>(this);
  if (sending_->start(context_)) sent();
}

task<result<>> served_call::send_in_parts(connection& to, rpc_header_bytes header,
                                          rpc::reply content, bool independent) {
  std::vector<memory_view> parts{header, content.head_, registered(content.body_)};
  for (const auto& part : tail_of(content)) parts.push_back(registered(part));
  auto work = to.send(std::span<const memory_view>(parts));
  if (independent) co_return co_await std::move(work).independent();
  co_return co_await work;
}

void served_call::sent() noexcept {
  const auto left = sending_->finish();
  if (left || session_.ending() || !request_.peer.is_open()) return destroy();
  // A client must never be left waiting for an answer that was dropped.
  if (left.error() != errc::cancelled && left.error() != errc::timed_out) {
    request_.peer.abort();
  } else if (!released_) {
    session_.answer_left(size_);
    stage_ = stage::waiting;
    become_new_request();
    return answer_failure(in_context("the reply was not sent", left.error()));
  }
  destroy();
}

}  // namespace rdmio::detail
// NOLINTEND(bugprone-exception-escape)
