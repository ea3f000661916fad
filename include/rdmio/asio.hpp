#pragma once

// rdmio inside a program that runs on Asio. This uses standalone Asio if ASIO_STANDALONE is
// defined, as it is after any of that library's headers, or if Boost is not installed. Else it uses
// Boost's.

#include <rdmio/detail/asio_jobs.hpp>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// NOLINTBEGIN(bugprone-exception-escape): posting a handler throws only for lack of memory
namespace rdmio::inline RDMIO_ASIO_NAMESPACE {

class asio_listener;

/// A `loop` that runs on an `io_context`, with no thread of its own.
///
/// It, its streams and listeners, and the cancellation signals of their operations belong to its
/// executor. Pending operations keep `io_context::run()` from returning; idle objects do not.
class asio_loop {
 public:
  using executor_type = detail::net::any_io_executor;

  /// For a context that one thread runs. The context must outlive this.
  explicit asio_loop(detail::net::io_context& context, const loop_options& options = {})
      : asio_loop(context.get_executor(), context.get_executor(), options) {}
  /// For a context that several threads run.
  explicit asio_loop(const detail::net::strand<detail::net::io_context::executor_type>& strand,
                     const loop_options& options = {})
      : asio_loop(strand.get_inner_executor(), strand, options) {}
  asio_loop(const asio_loop&) = delete;
  asio_loop& operator=(const asio_loop&) = delete;
  /// Aborts its connections. Pending operations complete with `operation_aborted`.
  ~asio_loop() { state_->driver->shut_down(); }

  executor_type get_executor() const noexcept { return state_->driver->executor(); }

  /// For the rest of rdmio. Call it each time rather than keep the reference: it also gives the
  /// loop the turn that it needs after being used from outside. Do not `run` or `poll` it.
  loop& underlying() {
    state_->driver->wake();
    return *state_->driver->driven();
  }

  /// Starts any operation or task that yields a `result<T>`. Completes with `void(result<T>)`.
  /// What a task throws leaves `io_context::run()`, and the handler then gets `errc::cancelled`.
  template <operation Operation, class Token>
    requires std::same_as<typename Operation::result_type::error_type, error>
  auto async_run(Operation work, Token&& token) {
    return detail::initiate<Token>(state_, detail::run_job<Operation>{std::move(work)}, token);
  }

 private:
  friend class asio_stream;
  friend asio_listener;

  asio_loop(const detail::asio_driver::context_executor& context, executor_type executor,
            const loop_options& options)
      : state_(std::make_shared<detail::asio_object>(
            std::make_shared<detail::asio_driver>(context, std::move(executor), options))) {}

  std::shared_ptr<detail::asio_object> state_;
};

/// A byte stream that meets AsyncReadStream and AsyncWriteStream. Its peer may be a `stream`.
///
/// Cancelling a read or a write, with any `cancellation_type`, loses and sends nothing. The stream
/// may be moved or destroyed with operations pending; once moved from, it can only be assigned to.
class asio_stream {
 public:
  using executor_type = asio_loop::executor_type;
  using lowest_layer_type = asio_stream;

  /// `carrier` must be on `owner`'s loop. Without one, the stream is not connected yet.
  explicit asio_stream(asio_loop& owner, connection carrier = {})
      : asio_stream(owner.state_->driver, std::move(carrier)) {}
  asio_stream(asio_stream&&) noexcept = default;
  asio_stream& operator=(asio_stream&& other) noexcept {
    const asio_stream replaced(std::move(*this));
    state_ = std::move(other.state_);
    return *this;
  }
  ~asio_stream() { close(); }

  executor_type get_executor() const noexcept { return state_->driver->executor(); }
  asio_stream& lowest_layer() noexcept { return *this; }
  const asio_stream& lowest_layer() const noexcept { return *this; }

  /// Closes the stream, then connects it as `rdmio::connect` does. `void(error_code)`.
  template <class Token>
  auto async_connect(std::string_view url, const connect_options& options, Token&& token) {
    return detail::initiate<Token>(state_, detail::connect_job(*state_, url, options), token);
  }
  template <class Token>
  auto async_connect(std::string_view url, Token&& token) {
    return async_connect(url, {}, std::forward<Token>(token));
  }

  /// `void(error_code, std::size_t)`. It gives `eof` only if the peer finished in good order.
  template <class MutableBuffers, class Token>
  auto async_read_some(const MutableBuffers& buffers, Token&& token) {
    return detail::initiate<Token>(state_, detail::read_job(*state_, buffers), token);
  }

  /// Writes up to 64 KiB from up to 16 buffers. `void(error_code, std::size_t)`.
  template <class ConstBuffers, class Token>
  auto async_write_some(const ConstBuffers& buffers, Token&& token) {
    return detail::initiate<Token>(state_, detail::write_job(*state_, buffers), token);
  }

  /// Half-close, as `stream::shutdown`. `void(error_code)`.
  template <class Token>
  auto async_shutdown(Token&& token) {
    return detail::initiate<Token>(state_, detail::shutdown_job{state_.get()}, token);
  }

  /// As `stream::close`: succeeds only if the peer holds everything written, and aborts the
  /// connection if it is cancelled. `void(error_code)`.
  template <class Token>
  auto async_close(Token&& token) {
    return detail::initiate<Token>(state_, detail::close_job{state_.get()}, token);
  }

  /// Has pending operations complete with `operation_aborted`.
  void cancel() noexcept { state_->cancel(); }

  /// Cancels all but an `async_close`, and like a socket goes on delivering what was written. That
  /// counts as the context's work, for `close_timeout` at most.
  void close() noexcept {
    if (state_) state_->close();
  }

  /// True from connecting until this end closes or the loop ends, whatever the peer does.
  bool is_open() const noexcept {
    return state_ && state_->open && state_->driver->driven() != nullptr;
  }

  /// For addresses, the greeting, the transport and counters.
  const connection& underlying() const noexcept { return state_->carrier.underlying(); }

  /// The latest failure in full: an `error_code` has no room for the cause and the fix.
  const std::optional<error>& last_error() const noexcept { return state_->last_error; }

 private:
  friend detail::accept_job<asio_stream>;

  asio_stream(std::shared_ptr<detail::asio_driver> driver, connection carrier)
      : state_(std::make_shared<detail::asio_stream_state>(std::move(driver))) {
    state_->take(std::move(carrier));
  }

  std::shared_ptr<detail::asio_stream_state> state_;
};

/// Takes in `asio_stream`s. Once moved from, it can only be assigned to.
class asio_listener {
 public:
  using executor_type = asio_loop::executor_type;

  /// `source` must be on `owner`'s loop.
  asio_listener(asio_loop& owner, listener source)
      : state_(std::make_shared<detail::asio_listener_state>(owner.state_->driver)) {
    state_->source = std::move(source);
    state_->driver->wake();
  }
  asio_listener(asio_listener&&) noexcept = default;
  asio_listener& operator=(asio_listener&& other) noexcept {
    const asio_listener replaced(std::move(*this));
    state_ = std::move(other.state_);
    return *this;
  }
  ~asio_listener() { close(); }

  executor_type get_executor() const noexcept { return state_->driver->executor(); }

  /// `void(error_code, asio_stream)`. Cancelling it loses no client.
  template <class Token>
  auto async_accept(Token&& token) {
    return detail::initiate<Token>(state_, detail::accept_job<asio_stream>{state_.get()}, token);
  }

  /// Has pending accepts complete with `operation_aborted`.
  void cancel() noexcept { state_->cancel(); }

  /// As `listener::close`.
  void close() noexcept {
    if (!state_) return;
    state_->source.close();
    state_->driver->wake();
  }

  /// The URL that it listens on, with the real port.
  std::string address() const { return state_->source.address(); }

 private:
  std::shared_ptr<detail::asio_listener_state> state_;
};

/// As `listen` on a plain loop.
[[nodiscard]] inline result<asio_listener> listen(asio_loop& owner, std::string_view url,
                                                  const listen_options& options = {}) {
  auto source = rdmio::listen(owner.underlying(), url, options);
  if (!source) return std::unexpected(std::move(source.error()));
  return asio_listener(owner, std::move(*source));
}

}  // namespace rdmio::inline RDMIO_ASIO_NAMESPACE
// NOLINTEND(bugprone-exception-escape)

#undef RDMIO_ASIO_NAMESPACE
