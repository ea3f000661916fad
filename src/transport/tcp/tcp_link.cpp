#include "transport/tcp/tcp_link.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <array>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t buffer_size = frame_size(max_frame_payload);
/// Below this, copying into the output buffer is cheaper than a write of its own.
constexpr std::size_t direct_size = std::size_t{32} << 10;
/// A turn that fills a buffer gets one of this size, since a write costs less for each byte the
/// longer it is. It takes fragments of up to half of that too.
constexpr std::size_t burst_size = std::size_t{256} << 10;
/// Messages are copied out of a buffer that holds less than this, rather than keep all of it.
constexpr std::size_t worth_lending = std::size_t{2} << 10;
/// Read behind a sink: enough for the next headers, so that the next payload also goes straight
/// home.
constexpr std::size_t look_ahead = 128;

constexpr std::array<std::byte, 8> padding{};
/// The one congestion control that every kernel has and lets every user choose.
constexpr std::string_view unpaced = "reno";

/// Only what is here now, however much more a peer might send.
int unread_bytes(const descriptor& socket) noexcept {
  int waiting = 0;
  ::ioctl(socket.get(), FIONREAD, &waiting);
  return waiting;
}

void discard_input(const descriptor& socket) noexcept {
  // The kernel writes nothing here, but memory checkers want a real buffer.
  std::array<std::byte, std::size_t{16} << 10> unused;
  for (ssize_t left = unread_bytes(socket), size = 1; left > 0 && size > 0; left -= size)
    size = ::recv(socket.get(), unused.data(), unused.size(), MSG_TRUNC);
}

link_description describe_ends(int socket, const ip_address& peer) {
  link_description ends;
  ends.transport.kind = transport_kind::tcp;
  ends.scheme = url_scheme::tcp;
  ends.local_address = ip_address::local_end(socket).to_url(url_scheme::tcp);
  ends.peer_address = peer.to_url(url_scheme::tcp);
  return ends;
}

}  // namespace

struct tcp_link::busy_polled_socket final : service {
  explicit busy_polled_socket(loop_core& /*loop*/) noexcept {}

  tcp_link* last_reader = nullptr;
};

result<link_ptr> tcp_link::open(loop_core& loop, descriptor& socket, const ip_address& peer,
                                const link_settings& settings, link_events& events) noexcept {
  std::unique_ptr<tcp_link> made;
  if (!had_memory(
          [&] { made = std::make_unique<tcp_link>(loop, socket.get(), peer, settings, events); }))
    return failure(out_of_memory());
  const auto watching = made->watch_.start(loop.io(), socket.get(), EPOLLIN,
                                           continuation::to<&tcp_link::socket_ready>(made.get()));
  if (!watching) return failure(watching.error());
  made->socket_ = std::move(socket);
  return link_ptr(made.release());
}

tcp_link::tcp_link(loop_core& loop, int socket, const ip_address& peer,
                   const link_settings& settings, link_events& events)
    : link(loop, events, describe_ends(socket, peer), settings.packing),
      pool_(heap_pool::of(loop)),
      busy_polled_(loop.use<busy_polled_socket>()),
      liveness_(socket, settings.peer_timeout) {
  direct_threshold_ = direct_size;
  capabilities_.replay = true;
  capabilities_.byte_stream = true;
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // There is no network to share within a host, and BBR's pacing would cost a third of the speed.
  if (peer.is_loopback() || peer.host() == ip_address::local_end(socket).host())
    ::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
}

bool tcp_link::use_output_buffer(std::size_t size) noexcept {
  if (!output_ || capacity_of(*output_) < size) output_ = pool_.take(std::max(size, buffer_size));
  if (!output_) {
    lack_memory("no memory for a socket's output");
    return false;
  }
  cursor_ = unsent_ = output_->data;
  limit_ = cursor_ + capacity_of(*output_);
  flush_later();
  return true;
}

bool tcp_link::make_room(std::size_t /*wanted*/) noexcept {
  const bool filled = cursor_ != unsent_;
  transmit();
  if (!usable()) return false;
  if (!socket_full_) return use_output_buffer(filled ? burst_size : buffer_size);
  ++stats_.credit_stalls;
  return false;
}

std::size_t tcp_link::write(std::span<const byte_view> parts) noexcept {
  std::array<iovec, 4> vectors{};
  std::size_t total = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    vectors[i] = {const_cast<std::byte*>(parts[i].data()), parts[i].size()};
    total += parts[i].size();
  }
  msghdr header{};
  header.msg_iov = vectors.data();
  header.msg_iovlen = parts.size();
  const ssize_t sent = parts.size() == 1
                           ? ::send(socket_.get(), parts[0].data(), total, MSG_NOSIGNAL)
                           : ::sendmsg(socket_.get(), &header, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) {
    lose_to(errno);
    return 0;
  }
  ++stats_.packets_sent;
  ++stats_.doorbells;
  const auto taken = static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
  bytes_sent_ += taken;
  for (std::size_t i = 0, left = taken; sent_ && left > 0;
       left -= std::min(left, parts[i++].size()))
    sent_->add(parts[i].first(std::min(left, parts[i].size())));
  if (taken < total) {
    socket_full_ = true;
    update_watch();
  }
  check_peer_later();
  return taken;
}

void tcp_link::transmit() noexcept {
  if (!usable() || socket_full_ || cursor_ == unsent_) return;
  unsent_ += write(std::array{unsent()});
  // The next frames land where the cache is still warm.
  if (usable() && !socket_full_) cursor_ = unsent_ = output_->data;
}

bool tcp_link::pack(frame_header start, byte_view fragment) noexcept {
  const std::size_t size = frame_size(fragment.size());
  if (room() < size && (!make_room(size) || !use_output_buffer(burst_size))) return false;
  copy_bytes(start_frame(cursor_, start), fragment);
  append(size);
  return true;
}

bool tcp_link::send_directly(byte_view fragment, std::uint8_t flags) noexcept {
  if (!usable()) return false;
  const frame_header start{static_cast<std::uint32_t>(fragment.size()), frame_type::fragment,
                           flags};
  if (wrote_in_turn_ && packing() && fragment.size() <= burst_size / 2)
    return pack(start, fragment);
  if (socket_full_) {
    ++stats_.credit_stalls;
    return false;
  }
  wrote_in_turn_ = true;
  std::array<std::byte, frame_header_size> header{};
  store(header.data(), start.encode());
  std::array<byte_view, 4> parts{unsent(), header, fragment,
                                 byte_view(padding).first(-fragment.size() % 8)};
  std::size_t taken = write(parts);
  if (!usable()) return false;

  // The caller's bytes are its own again on return, so what the socket left is copied.
  std::size_t left = 0;
  for (byte_view& part : parts) {
    const std::size_t skipped = std::min(taken, part.size());
    part = part.subspan(skipped);
    taken -= skipped;
    left += part.size();
  }
  const block_ptr previous = left > 0 ? std::move(output_) : nullptr;
  if (!use_output_buffer(left)) return false;
  for (const byte_view part : parts) cursor_ = std::ranges::copy(part, cursor_).out;
  return true;
}

void tcp_link::end_turn() noexcept {
  wrote_in_turn_ = false;
  // This is the last chance, and the socket may have drained since.
  if (closed()) socket_full_ = false;
  transmit();
  // What a lost link has not sent may yet be replayed.
  if (socket_full_ || !usable()) return;
  output_.reset();
  cursor_ = limit_ = unsent_ = nullptr;
}

void tcp_link::socket_ready() noexcept {
  const std::uint32_t ready = watch_.reported();
  if ((ready & ~std::uint32_t{EPOLLOUT}) != 0 && read() && usable()) consider_busy_polling();
  if ((ready & EPOLLOUT) == 0 || !usable()) return;
  socket_full_ = false;
  push();
  if (!socket_full_ && usable()) events().on_room();
  update_watch();
}

void tcp_link::consider_busy_polling() noexcept {
  tcp_link* const previous = std::exchange(busy_polled_.last_reader, this);
  if (previous != this) {
    if (previous == nullptr) return;
    previous->poller::unlink();
    previous->arm();
  } else if (loop().options().wait != wait_mode::sleep) {
    polled_ = true;
    loop().heat(*this);
    update_watch();
  }
}

void tcp_link::arm() noexcept {
  if (closed()) return;
  polled_ = false;
  if (leftover_ == 0) input_.reset();
  update_watch();
}

void tcp_link::update_watch() noexcept {
  const auto changed = watch_.change((polled_ ? 0U : std::uint32_t{EPOLLIN}) |
                                     (socket_full_ ? std::uint32_t{EPOLLOUT} : 0U));
  if (!changed) lose(changed.error());
}

bool tcp_link::read() noexcept {
  if (closed() || input_is_broken_) return false;
  if (!input_) input_ = pool_.take(buffer_size);
  if (!input_) {
    lack_memory("no memory for a socket's input");
    return false;
  }

  const std::span<std::byte> sink = leftover_ == 0 ? events().input_sink() : std::span<std::byte>();
  ssize_t size = 0;
  if (sink.size() < worth_lending) {
    size = ::recv(socket_.get(), input_->data + leftover_, capacity_of(*input_) - leftover_, 0);
    if (size > 0) deliver(leftover_ + static_cast<std::size_t>(size));
  } else {
    const std::array<iovec, 2> vectors{{{sink.data(), sink.size()}, {input_->data, look_ahead}}};
    size = ::readv(socket_.get(), vectors.data(), vectors.size());
    if (size > 0) {
      const std::size_t filled = std::min(sink.size(), static_cast<std::size_t>(size));
      bytes_received_ += filled;
      events().on_sink_filled(filled);
      if (!closed()) deliver(static_cast<std::size_t>(size) - filled);
    }
  }

  if (size == 0) {
    lose({errc::peer_lost, "the peer's socket closed without a goodbye: it has died or aborted"});
  } else if (size < 0 && errno != EAGAIN && errno != EINTR) {
    lose_to(errno);
  }
  if (sent_ && !closed() &&
      bytes_received_ - received_at_receipt_ >= replay_log::receipt_interval) {
    received_at_receipt_ = bytes_received_;
    events().on_receipt_due();
  }
  if (closed() || (leftover_ == 0 && !polled_)) input_.reset();
  return size > 0;
}

void tcp_link::deliver(std::size_t held) noexcept {
  // Ours for the duration, since the owner may close the link.
  block_ptr buffer = std::move(input_);
  const bool lend = held >= worth_lending && pool_.may_lend(buffer->size_class);
  const byte_view bytes(buffer->data, held);
  const byte_view rest = bytes.subspan(events().on_input(bytes, lend ? buffer.get() : nullptr));
  bytes_received_ += held - rest.size();
  leftover_ = 0;
  if (closed()) return;
  if (buffer->shared()) {
    pool_.lend(*buffer);
    input_ = pool_.take(buffer_size);
    // What follows the start of a frame that has been lost must not be read.
    input_is_broken_ = !input_ && !rest.empty();
    if (!input_) return rest.empty() ? void() : lack_memory("no memory for a socket's input");
  } else {
    input_ = std::move(buffer);
  }
  leftover_ = rest.size();
  std::memmove(input_->data, rest.data(), leftover_);
}

void tcp_link::drain_input() noexcept {
  int reads = unread_bytes(socket_) / static_cast<int>(worth_lending) + 1;
  while (reads > 0 && read()) --reads;
}

void tcp_link::disconnect() noexcept {
  watch_.stop();
  poller::unlink();
  liveness_timer_.stop();
  if (busy_polled_.last_reader == this) busy_polled_.last_reader = nullptr;
  // Closing with unread input would reset the connection, and drop output that has not left yet.
  discard_input(socket_);
  // A child that is between its fork and its exec holds the descriptor too.
  ::shutdown(socket_.get(), SHUT_WR);
  socket_.reset();
  input_.reset();
  bytes_sent_ = bytes_written();
  cursor_ = unsent_ = nullptr;
  output_.reset();
  sent_.reset();
}

}  // namespace rdmio::detail
