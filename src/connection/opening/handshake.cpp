#include "connection/opening/handshake.hpp"

#include "base/failure.hpp"
#include "path/tls/tls_link.hpp"

namespace rdmio::detail {
namespace {

/// So that a server cannot make the list of routes endless.
constexpr int most_surveys = 256;
/// More than a peer can send before it has had an answer.
constexpr std::size_t most_early_bytes = std::size_t{32} << 10;

/// What a client makes of a frame that is not the one it waited for.
error unexpected_answer(const setup_frame& frame) {
  return frame.header.type == frame_type::rejection
             ? decode_rejection(frame.header.flags, frame.payload)
             : not_rdmio();
}

}  // namespace

bool handshake::next_operation::start(const start_context& context) noexcept {
  if (context.stopped()) return refuse(context.stop);
  return source_.answer(*this) || wait_on(source_.waiting_, *this);
}

void handshake::next_operation::cancel(errc why) noexcept {
  if (waiting) fail(source_.loop_, why);
}

result<void> handshake::attach(result<link_ptr> opened) {
  if (!opened) return failure(opened.error());
  link_ = std::move(*opened);
  if (failure_) link_->close();
  return {};
}

void handshake::secure(tls_terms terms) {
  if (!awaits_tls() || failure_) return;
  auto made = std::make_unique<tls_link>(link_, settings_, std::move(terms), *this);
  tls_ = made.get();
  link_.reset(made.release());
  tls_->start(std::exchange(early_, {}));
}

std::string handshake::peer_identity() const {
  return tls_ != nullptr ? tls_->session().peer_name() : std::string();
}

/// A queue pair for bulk data stays in TLS, which only its set-up frames pass through.
void handshake::leave_tls_if_agreed() noexcept {
  if (tls_ == nullptr || left_tls_ || tls_->session().encrypts() || is_for_bulk()) return;
  left_tls_ = std::exchange(link_, tls_->unwrap());
}

link_ptr handshake::take_link() noexcept {
  leave_tls_if_agreed();
  return std::move(link_);
}

void handshake::send(frame_type type, byte_view payload, std::uint8_t flags) noexcept {
  if (!failure_ && !awaits_tls()) write_set_up_frame(*link_, type, payload, flags);
}

result<join_ticket> handshake::issue_ticket() const {
  if (!settings_.secured) return join_ticket::issue(loop_, description(), settings_);
  // Further links need no credentials, so connections with different ones share a listener.
  link_settings further = settings_;
  further.own_credentials.reset();
  further.name_to_verify.clear();
  return join_ticket::issue(loop_, description(), further);
}

result<std::vector<std::byte>> handshake::our_hello(std::string greeting, const hello* client) {
  // A rail carries no messages, and a wire that is not ours cannot be told of a wider window.
  is_rail_              ? window_.emplace(smallest_window)
  : link_->can().agreed ? window_.emplace(settings_.receive_window)
                        : window_.emplace(loop_, settings_.receive_window);
  const direct_path* const direct =
      (tls_ != nullptr && !settings_.encrypt ? tls_->transport() : *link_).direct();
  const bool atomics = direct != nullptr && direct->has_atomics();
  hello own{settings_.max_message_size, window_->window(), std::move(greeting), atomics,
            window_->widest()};
  const bool on_tcp = description().transport.kind == transport_kind::tcp;
  if (link_->can().replay &&
      (!on_tcp ||
       (settings_.rails_on_tcp && (client == nullptr || client->join_port != 0) && !is_rail_))) {
    auto issued = issue_ticket();
    if (!issued) return failure(issued.error());
    const join_ticket& ticket = routes_.emplace(std::move(*issued), description(), met_).ticket();
    own.token = ticket.token();
    own.join_port = ticket.listener().endpoints().front().port;
    if (!is_rail_ && routes_->allows_others() &&
        (client == nullptr || !client->addresses.entries.empty()))
      own.addresses = routes_->publish();
  }
  return encode(own);
}

result<core_ptr> handshake::open_with(const hello& peer, bool is_client) {
  if (tls_ != nullptr && routes_) {
    const auto keys = tls_->session().export_path_keys();
    if (!keys) return failure(keys.error());
    routes_->take_keys(*keys);
  }
  leave_tls_if_agreed();
  return std::make_unique<connection_core>(
      link_, settings_, peer,
      connection_opening{std::move(*window_), std::move(routes_), is_client,
                         why_this_path_.value_or(""), is_rail_, peer_identity()});
}

std::optional<hello> handshake::implied_hello() const {
  const auto& terms = link_->can().agreed;
  if (!terms) return std::nullopt;
  hello implied;
  implied.max_message_size = terms->max_message_size;
  implied.window = terms->window;
  return implied;
}

task<result<routes>> handshake::survey(bool all) {
  routes known;
  for (int asked = 1;; ++asked) {
    // As long as a frame can be here, so that an answer also proves that full packets get through.
    send(frame_type::survey, encode_survey(max_setup_payload));
    const auto reply = co_await next();
    if (!reply) co_return failure(reply.error());
    if (reply->header.type != frame_type::routes) co_return failure(unexpected_answer(*reply));
    const auto part = decode_routes(reply->payload);
    if (!part) co_return part;
    known.listener_id = part->listener_id;
    known.entries.insert(known.entries.end(), part->entries.begin(), part->entries.end());
    if (!all || (reply->header.flags & more_routes) == 0 || asked == most_surveys) co_return known;
    if (const auto ready = co_await room(); !ready) co_return failure(ready.error());
  }
}

task<result<core_ptr>> handshake::greet(std::string greeting, std::string why_this_path) {
  const auto ready = co_await room();
  if (!ready) co_return failure(ready.error());
  const auto own = our_hello(std::move(greeting), nullptr);
  if (!own) co_return failure(own.error());
  why_this_path_ = std::move(why_this_path);
  send(frame_type::hello, *own);
  if (const auto server = implied_hello()) co_return open_with(*server, true);
  const auto reply = co_await next();
  if (!reply) co_return failure(reply.error());
  if (link_) co_return failure(unexpected_answer(*reply));
  co_return std::move(opened_);
}

result<core_ptr> handshake::welcome(const hello& client, std::string reply) {
  const auto own = our_hello(std::move(reply), &client);
  if (!own) {
    send(frame_type::rejection, view_of(own.error().message().substr(0, max_greeting_size)),
         static_cast<std::uint8_t>(rejection_kind::no_resources));
    return failure(own.error());
  }
  send(frame_type::welcome, *own);
  if (failure_) return failure(*failure_);
  return open_with(client, false);
}

std::size_t handshake::on_input(byte_view bytes, block* holder) noexcept {
  if (opened_) return opened_->on_input(bytes, holder);
  if (awaits_tls()) {
    if (early_.size() + bytes.size() > most_early_bytes) {
      give_up(not_rdmio());
    } else if (!had_memory([&] { early_.insert(early_.end(), bytes.begin(), bytes.end()); })) {
      give_up(out_of_memory());
    }
    return bytes.size();
  }
  if (!has_heard_ && tls_ == nullptr && bytes.size() >= frame_header_size) {
    has_heard_ = true;
    is_deaf_ = starts_tls(bytes);
    if (is_deaf_) frame_ = setup_frame{{0, frame_type::tls}, {}};
    wake();
  }
  return is_deaf_ ? bytes.size() : take_frames(bytes, holder);
}

/// A `hello` would make a connection of a queue pair for bulk data.
bool handshake::is_expected(frame_type type) const noexcept {
  if (link_ && is_for_bulk() && type != frame_type::join && type != frame_type::joined &&
      type != frame_type::rejection)
    return false;
  return type >= frame_type::nothing || (is_set_up(type) && !frame_);
}

std::size_t handshake::take_frames(byte_view bytes, block* holder) noexcept {
  std::size_t used = 0;
  while (!failure_ && bytes.size() - used >= frame_header_size) {
    const auto header = frame_header::decode(load_frame_header(bytes.data() + used));
    if (header.length > max_setup_payload || !is_expected(header.type)) {
      give_up(not_rdmio());
      break;
    }
    if (frame_size(header.length) > bytes.size() - used) return used;
    const byte_view payload = bytes.subspan(used + frame_header_size, header.length);
    used += frame_size(header.length);
    if (header.type >= frame_type::nothing) continue;

    const auto opened = or_out_of_memory([&] { return take_frame(header, payload); });
    if (!opened) {
      frame_.reset();
      give_up(opened.error());
      break;
    }
    wake();
    if (*opened) return used + opened_->on_input(bytes.subspan(used), holder);
  }
  return failure_ ? bytes.size() : used;
}

/// Returns whether it has opened the connection.
result<bool> handshake::take_frame(frame_header header, byte_view payload) {
  frame_ = setup_frame{header, {payload.begin(), payload.end()}};
  if (header.type != frame_type::welcome || !why_this_path_) return false;
  const auto server = decode_hello(frame_->payload);
  if (!server) return failure(server.error());
  if (const auto opened = assign(opened_, open_with(*server, true)); !opened)
    return failure(opened.error());
  return true;
}

void handshake::on_lost(error cause) noexcept {
  if (cause != errc::peer_lost) return give_up(std::move(cause));
  const bool on_fabric = link_ && description().transport.kind == transport_kind::rdma;
  if (cause.system_errno() == ETIMEDOUT) {
    const auto words = [&] {
      return (on_fabric ? "no packet crosses the RDMA fabric (are both cards on the same one?): "
                        : "no packet gets through: ") +
             cause.message();
    };
    return give_up(worded(errc::unreachable, words, ETIMEDOUT));
  }
  give_up({errc::refused, on_fabric ? "the peer hung up during the handshake: it is closing or "
                                      "overloaded, or no packet crosses the RDMA fabric"
                                    : "the peer hung up during the handshake: it is closing, "
                                      "overloaded, or does not speak rdmio"});
}

void handshake::give_up(error cause) noexcept {
  if (!failure_) failure_ = std::move(cause);
  if (link_) link_->close();
  wake();
}

bool handshake::answer(next_operation& asking) noexcept {
  if (asking.for_room_)
    return failure_ ? asking.refuse(*failure_) : link_->reserve(link::assured_room);
  // A frame comes before the failure: a rejection is followed by a hang-up.
  if (!frame_) return failure_ && asking.refuse(*failure_);
  asking.outcome = std::move(*frame_);
  frame_.reset();
  return true;
}

void handshake::wake() noexcept {
  if (!waiting_.empty() && answer(waiting_.front())) waiting_.front().complete(loop_);
}

}  // namespace rdmio::detail
