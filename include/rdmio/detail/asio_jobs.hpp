#pragma once

#include <rdmio/detail/asio_operation.hpp>
#include <rdmio/listener.hpp>
#include <rdmio/stream.hpp>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <tuple>

// NOLINTBEGIN(bugprone-exception-escape): posting a handler throws only for lack of memory
namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE {

/// Runs any operation, and hands over its result as it is.
template <class Operation>
struct run_job {
  using signature = void(typename Operation::result_type);
  static constexpr auto cancellations = net::cancellation_type::terminal;

  Operation begin(loop& /*driven*/) { return std::move(work); }
  static auto end(typename Operation::result_type outcome) {
    return std::make_tuple(std::move(outcome));
  }

  Operation work;
};

/// Closes a connection that its stream has let go.
struct linger_job {
  static constexpr auto cancellations = net::cancellation_type::terminal;

  auto begin(loop& /*driven*/) noexcept { return abandoned.close(); }
  static std::tuple<> end(const result<>& /*outcome*/) noexcept { return {}; }

  stream abandoned;
};

struct asio_stream_state : asio_object {
  using asio_object::asio_object;

  void close() noexcept {
    ++generation;
    open = false;
    for (auto* next = pending.first(); next != nullptr; next = pending.after(*next)) {
      if (!next->outlasts_close()) next->cancel();
    }
    linger_job rest{std::move(carrier)};
    if (!rest.abandoned.underlying().is_open()) return;
    asio_initiation{std::make_shared<asio_object>(driver)}([] {}, std::move(rest));
  }

  void take(connection given) {
    // It may have ended already, with bytes still to read.
    open = !given.peer_address().empty();
    carrier = stream(std::move(given));
  }

  stream carrier;
  /// Until this end closes, whatever the peer does.
  bool open = false;
  /// Counts the closes, so that a connect can tell that it has been overtaken by one.
  unsigned generation = 0;
};

class connect_job {
 public:
  using signature = void(asio_error);
  static constexpr auto cancellations = net::cancellation_type::terminal;

  connect_job(asio_stream_state& state, std::string_view url, const connect_options& options)
      : state_(&state), url_(url), options_(options) {}

  auto begin(loop& driven) {
    state_->close();
    generation_ = state_->generation;
    return connect(driven, url_, options_.view());
  }

  std::tuple<asio_error> end(result<connection> outcome) {
    if (outcome && generation_ != state_->generation) outcome = std::unexpected(errc::cancelled);
    if (outcome) state_->take(std::move(*outcome));
    return state_->note(outcome);
  }

 private:
  asio_stream_state* state_;
  std::string url_;
  kept_connect_options options_;
  unsigned generation_ = 0;
};

class read_job {
 public:
  using signature = void(asio_error, std::size_t);
  static constexpr auto cancellations = net::cancellation_type::all;

  template <class Buffers>
  read_job(asio_stream_state& state, const Buffers& buffers) : state_(&state) {
    const auto last = net::buffer_sequence_end(buffers);
    for (auto next = net::buffer_sequence_begin(buffers); next != last && empty(); ++next) {
      const net::mutable_buffer part(*next);
      into_ = {static_cast<std::byte*>(part.data()), part.size()};
    }
  }

  bool empty() const noexcept { return into_.empty(); }
  static asio_error when_closed() noexcept { return net::error::bad_descriptor; }
  auto begin(loop& /*driven*/) noexcept { return state_->carrier.read_some(into_); }
  std::tuple<asio_error, std::size_t> end(const result<std::size_t>& outcome) {
    return {state_->note(outcome), outcome.value_or(0)};
  }

 private:
  asio_stream_state* state_;
  std::span<std::byte> into_;
};

/// Sends one message, which unlike a stream's write can be taken back whole at any time.
class write_job {
 public:
  using signature = void(asio_error, std::size_t);
  static constexpr auto cancellations = net::cancellation_type::all;

  template <class Buffers>
  write_job(asio_stream_state& state, const Buffers& buffers) : state_(&state) {
    const auto last = net::buffer_sequence_end(buffers);
    for (auto next = net::buffer_sequence_begin(buffers); next != last && count_ < parts_.size();
         ++next) {
      const net::const_buffer part(*next);
      if (part.size() > 0)
        parts_[count_++] = {static_cast<const std::byte*>(part.data()), part.size()};
    }
  }

  bool empty() const noexcept { return count_ == 0; }
  asio_error when_closed() const noexcept {
    return state_->open ? net::error::broken_pipe : net::error::bad_descriptor;
  }

  auto begin(loop& /*driven*/) noexcept {
    connection& carrier = state_->carrier.underlying();
    const std::size_t limit = std::min(most_bytes, carrier.max_message_size());
    std::size_t used = 0;
    for (; used < count_ && size_ < limit; ++used) {
      parts_[used] = parts_[used].first(std::min(parts_[used].size(), limit - size_));
      size_ += parts_[used].size();
    }
    return carrier.send(std::span<const byte_view>(parts_.data(), used));
  }

  std::tuple<asio_error, std::size_t> end(const result<>& outcome) {
    return {state_->note(outcome), outcome ? size_ : 0};
  }

 private:
  static constexpr std::size_t most_bytes = std::size_t{64} << 10;

  asio_stream_state* state_;
  std::array<byte_view, 16> parts_;
  std::size_t count_ = 0;
  std::size_t size_ = 0;
};

struct shutdown_job {
  using signature = void(asio_error);
  static constexpr auto cancellations =
      net::cancellation_type::terminal | net::cancellation_type::partial;

  static asio_error when_closed() noexcept { return net::error::bad_descriptor; }
  auto begin(loop& /*driven*/) const noexcept { return state->carrier.shutdown(); }
  std::tuple<asio_error> end(const result<>& outcome) const { return state->note(outcome); }

  asio_stream_state* state;
};

struct close_job {
  using signature = void(asio_error);
  static constexpr auto cancellations = net::cancellation_type::terminal;
  /// Cancelling it would abort the connection.
  static constexpr bool outlasts_close = true;

  static asio_error when_closed() noexcept { return net::error::bad_descriptor; }
  auto begin(loop& /*driven*/) const noexcept {
    state->open = false;
    return state->carrier.close();
  }
  std::tuple<asio_error> end(const result<>& outcome) const { return state->note(outcome); }

  asio_stream_state* state;
};

struct asio_listener_state : asio_object {
  using asio_object::asio_object;

  listener source;
};

template <class Stream>
struct accept_job {
  using signature = void(asio_error, Stream);
  static constexpr auto cancellations = net::cancellation_type::all;

  static asio_error when_closed() noexcept { return net::error::bad_descriptor; }
  auto begin(loop& /*driven*/) const noexcept { return state->source.accept(); }
  std::tuple<asio_error, Stream> end(result<connection> outcome) const {
    const asio_error failure = state->note(outcome);
    return {failure, Stream(state->driver, outcome ? std::move(*outcome) : connection())};
  }

  asio_listener_state* state;
};

}  // namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE
// NOLINTEND(bugprone-exception-escape)
