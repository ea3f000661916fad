#include "engine/engine_session.hpp"

namespace rdmio::detail {
namespace {

constexpr std::chrono::seconds goodbye_time(10);

std::shared_ptr<session_port> open_port(std::shared_ptr<engine_core> engine,
                                        engine_thread& thread) {
  auto port = std::make_shared<session_port>(std::move(engine), thread);
  port->inbox = std::make_shared<engine_mailbox<engine_message>>(
      [weak = std::weak_ptr(port)](std::size_t weight) {
        const auto to = weak.lock();
        if (!to) return;
        to->thread.post([to, weight] {
          if (to->session != nullptr) to->session->messages().on_taken(weight);
        });
      });
  return port;
}

}  // namespace

connection_options with_frame_room(std::string_view url, connection_options options) noexcept {
  // Its limit is the size of a packet.
  if (url.starts_with("qpid:")) return options;
  constexpr std::size_t largest = std::size_t{1} << 30;
  std::size_t& size = options.max_message_size;
  if (size > 0 && size <= largest) size = std::min(size + sizeof(engine_frame_header), largest);
  return options;
}

engine_session::engine_session(std::shared_ptr<engine_core> engine, engine_thread& thread,
                               connection link)
    : port_(open_port(std::move(engine), thread)),
      tasks_(std::in_place, thread.owner()),
      stream_(std::move(link), *tasks_),
      client_(thread.owner(), stream_, *tasks_),
      server_(*port_->engine, thread.owner(), stream_, *tasks_),
      messages_(thread.owner(), stream_, client_, *tasks_, *port_->inbox) {
  port_->session = this;
}

engine_session::~engine_session() {
  stop_work(engine_closed());
  stream_.link().abort();
  tasks_.reset();
  port_->inbox->end(port_->cause);
  if (!port_->outcome) port_->outcome = std::unexpected(port_->cause);
  for (engine_promise& each : std::exchange(port_->closers, {})) each.set(*port_->outcome);
}

task<result<std::shared_ptr<peer_handle>>> engine_session::greet(bool as_client) {
  using enum engine_frame_kind;
  if (stream_.link().max_message_size() < block_stream::least_message_size)
    co_return bad_argument("an engine needs a max_message_size of at least 2 KiB, at both ends");
  if (as_client) {
    const auto sent = co_await stream_.send({client_hello, 0, engine_protocol_version});
    if (!sent) co_return std::unexpected(sent.error());
  }
  const auto heard = co_await stream_.receive();
  if (!heard && heard.error() != errc::protocol) co_return std::unexpected(heard.error());
  if (!heard || heard->header.kind != (as_client ? server_hello : client_hello))
    co_return std::unexpected(error(errc::protocol, "the peer uses rdmio, but is no engine"));
  // A later version that can also speak this one says so in its answer.
  if (as_client ? heard->header.number != engine_protocol_version : heard->header.number == 0) {
    co_return std::unexpected(error(
        errc::protocol, "the peer's engine speaks version " + std::to_string(heard->header.number) +
                            ", and this one " + std::to_string(engine_protocol_version)));
  }
  co_return std::make_shared<peer_handle>(port_, stream_.link(), as_client);
}

task<> engine_session::run() {
  tasks_->spawn(read_frames());
  const auto woken = co_await ending_.wait().stop_on(port_->thread.closing());
  if (!woken) stop_work(engine_closed());
  auto outcome = co_await say_goodbye().timeout(goodbye_time).stop_on(port_->abort.get_token());
  on_lost(port_->cause);
  stream_.link().abort();
  co_await tasks_->join();
  port_->outcome = std::move(outcome);
  port_->has_ended = true;
}

task<result<void>> engine_session::say_goodbye() {
  if (lost_ && *lost_ != errc::end_of_stream) co_return std::unexpected(*lost_);
  co_return co_await messages_.close();
}

void engine_session::close() noexcept {
  stop_work({errc::closed, "the connection has been closed at this end"});
  port_->inbox->end(port_->cause);
}

/// Only the first cause counts. Messages that wait may still leave.
void engine_session::stop_work(const error& cause) noexcept {
  if (std::exchange(port_->session, nullptr) == nullptr) return;
  port_->cause = cause;
  client_.stop_all(cause);
  server_.stop_all();
  ending_.set();
}

void engine_session::on_lost(const error& cause) noexcept {
  if (lost_) return;
  lost_ = cause;
  const error for_work = cause == errc::end_of_stream
                             ? error(errc::peer_closed, "the peer has closed the connection")
                             : cause;
  const bool was_open = port_->session != nullptr;
  stop_work(for_work);
  messages_.explain_stop(for_work);
  port_->inbox->end(was_open ? cause : port_->cause);
  tasks_->request_stop();
}

task<> engine_session::read_frames() {
  using enum engine_frame_kind;
  std::optional<error> failure;
  try {
    while (!failure) {
      const auto said = co_await stream_.receive();
      if (!said) {
        failure = said.error();
      } else if (said->header.kind == client_slice) {
        failure = co_await stream_.receive_slice(server_.find(said->header.number), said->body);
      } else if (said->header.kind == server_slice) {
        failure = co_await stream_.receive_slice(client_.find(said->header.number), said->body);
      } else if (const auto handled = on_frame(*said); !handled) {
        failure = handled.error();
      }
    }
  } catch (const std::bad_alloc&) {
    failure = errc::no_resources;
  }
  // Only a task that has run out of memory stops the others by itself.
  on_lost(*failure == errc::cancelled ? errc::no_resources : *failure);
  if (*failure == errc::protocol)
    port_->thread.warn(stream_.link().peer_address() + ": " + failure->message());
}

result<void> engine_session::on_frame(const engine_frame& said) {
  using enum engine_frame_kind;
  const std::uint64_t number = said.header.number;
  switch (said.header.kind) {
    case message: return messages_.on_message(said);
    case credit: return messages_.on_credit(number);
    case request: return server_.on_request(said);
    case client_ready: return block_stream::on_ready(server_.find(number).get(), said);
    case server_ready: return block_stream::on_ready(client_.find(number).get(), said);
    case verdict: return client_.on_verdict(said);
    case client_done:
      if (const auto served = server_.find(number)) served->answered.set();
      return {};
    case client_cancel:
      if (const auto served = server_.find(number)) served->stop.request_stop();
      return {};
    default: return std::unexpected(broken_engine_protocol());
  }
}

}  // namespace rdmio::detail
