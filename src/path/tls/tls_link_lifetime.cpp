// The part of `tls_link` that runs the handshake, and ends or makes way for another link.

#include "path/tls/tls_context.hpp"
#include "path/tls/tls_link.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {
namespace {

/// More than the longest chain of certificates that OpenSSL takes.
constexpr std::size_t most_waiting = std::size_t{128} << 10;

/// The further links of open connections must not wait behind new clients.
struct further_handshakes final : service {
  explicit further_handshakes(loop_core& loop)
      : pacer(loop), kept_ready(tls_context::of({}).value_or(nullptr)) {}

  handshake_pacer pacer;
  std::shared_ptr<const tls_context> kept_ready;
};

handshake_pacer* pacer_for(loop_core& loop, const tls_terms& terms) {
  if (terms.dials) return nullptr;
  return terms.own ? &loop.use<handshake_pacer>() : &loop.use<further_handshakes>().pacer;
}

}  // namespace

tls_link::tls_link(link_ptr& transport, const link_settings& settings, tls_terms terms,
                   link_events& events)
    : link(transport->loop(), events, transport->description(), settings.packing),
      pool_(heap_pool::of(loop())),
      writer_(*transport, pool_),
      session_(std::move(terms), settings.encrypt, writer_),
      pacer_(pacer_for(loop(), session_.terms())) {
  capabilities_ = transport->can();
  direct_threshold_ = transport->direct_threshold();
  description_.transport.encrypted = true;
  transport_ = std::move(transport);
  transport_->hand_to(*this);
}

void tls_link::start(byte_view early) noexcept {
  if (session_.terms().dials) shake_hands();
  if (!early.empty()) on_input(early, nullptr);
}

/// Tells a peer without credentials from one with the wrong ones.
std::size_t tls_link::take_first_input(byte_view bytes) noexcept {
  if (!is_listening()) return bytes.size();
  if (bytes.size() < least_to_tell_tls) return 0;
  if (starts_tls(bytes)) {
    has_heard_ = true;
    return on_input(bytes, nullptr);
  }
  if (bytes.size() < frame_header_size) return 0;
  const auto header = frame_header::decode(load_frame_header(bytes.data()));
  const bool is_ours = is_set_up(header.type) && header.length <= assured_room;
  if (is_ours && frame_size(header.length) > bytes.size()) return 0;
  if (!is_ours) {
    fail(not_rdmio());
  } else if (!session_.terms().dials) {
    write_set_up_frame(*transport_, frame_type::rejection, {},
                       std::to_underlying(rejection_kind::needs_credentials));
    fail({errc::access_denied, "the client has no credentials, and this end demands them"});
  } else {
    // Nothing has proved who says this, so it must not pass for the word of the server's filter.
    const auto kind = header.flags == std::to_underlying(rejection_kind::no_resources)
                          ? rejection_kind::no_resources
                          : rejection_kind::has_no_credentials;
    error cause = out_of_memory();
    had_memory([&] {
      cause = decode_rejection(std::to_underlying(kind),
                               bytes.subspan(frame_header_size, header.length));
    });
    fail(std::move(cause));
  }
  return bytes.size();
}

void tls_link::take_records(byte_view records) noexcept {
  if (!is_listening()) return;
  if (pacer_ == nullptr) [[likely]] {
    session_.feed(records);
    return established_ ? decrypt() : shake_hands();
  }
  if (waiting_.size() + records.size() > most_waiting)
    return fail(protocol_violation("sent too long a TLS handshake"));
  if (!had_memory([&] { waiting_.insert(waiting_.end(), records.begin(), records.end()); }))
    return fail(out_of_memory());
  pacer_->request(*this);
}

void tls_link::take_step() noexcept {
  const std::vector<std::byte> records = std::move(waiting_);
  has_stepped_ = true;
  session_.feed(records);
  shake_hands();
  session_.feed({});
  if (loss_behind_step_) on_lost(*std::exchange(loss_behind_step_, {}));
}

void tls_link::shake_hands() noexcept {
  const auto proved = session_.shake_hands(loop().log());
  if (!proved) return fail(proved.error());
  established_ = *proved;
  key_made_ = loop().recent_time();
  transmit();
  if (!established_) return;
  pacer_ = nullptr;
  if (usable()) events().on_room();
  decrypt();
}

link_ptr tls_link::unwrap() noexcept {
  link_ptr bare = std::move(transport_);
  bare->hand_to(events());
  bare->align_counts(wire_received_ - session_.unread().size());
  close();
  return bare;
}

// Ending

void tls_link::fail(error cause) noexcept {
  deaf_ = true;
  peer_has_closed_ = cause == errc::peer_lost;
  // The alert that tells the peer why.
  transport_->push();
  // The owner may answer by suspending the transport, which cannot be done inside its events.
  if (established_ && cause != errc::protocol) return lose(std::move(cause));
  if (stop_output()) events().on_lost(std::move(cause));
}

void tls_link::on_lost(error cause) noexcept {
  // A client that has had an answer may have said why it left.
  if (handshake_pacer::client::linked() && has_stepped_) {
    loss_behind_step_ = std::move(cause);
    return;
  }
  handshake_pacer::client::unlink();
  deaf_ |= cause == errc::protocol;
  if (stop_output() && !closed()) events().on_lost(std::move(cause));
}

void tls_link::on_receipt_due() noexcept {
  if (!closed()) events().on_receipt_due();
}

bool tls_link::peer_has_gone() const noexcept {
  return peer_has_closed_ || transport_->peer_has_gone();
}

void tls_link::keep_for_replay() noexcept {
  if (had_memory([this] { sent_ = std::make_unique<replay_log>(pool_, sealed_); })) return;
  capabilities_.replay = false;
  lose(out_of_memory());
}

void tls_link::confirm(std::uint64_t bytes) noexcept {
  if (sent_) sent_->confirm(bytes);
}

link_remains tls_link::suspend() noexcept {
  stop_output();
  link_remains left = transport_->suspend();
  if (closed()) return {};
  left.unconfirmed.clear();
  had_memory([&] {
    std::vector<std::byte> frames = sent_ ? sent_->unconfirmed() : std::vector<std::byte>();
    frames.insert(frames.end(), unsealed().begin(), unsealed().end());
    left.unconfirmed = std::move(frames);
  });
  close();
  return left;
}

void tls_link::disconnect() noexcept {
  handshake_pacer::client::unlink();
  if (transport_) {
    // Other implementations expect it. On RDMA it would cost a packet.
    if (usable() && established_ && can().byte_stream) session_.say_close_notify();
    transport_->close();
  }
  sealed_ = bytes_written();
  writer_.drop_backlog();
  output_.reset();
  input_.reset();
  sent_.reset();
}

}  // namespace rdmio::detail
