#pragma once

#include <span>

#include "path/tls/record_writer.hpp"
#include "path/tls/tls_terms.hpp"

struct ssl_st;

namespace rdmio::detail {

/// One end of a TLS 1.3 session, which OpenSSL runs. It takes its input from `feed`, and never
/// waits. After a failure, only the alert that it has written may follow.
class tls_session {
 public:
  /// Without `encrypt` it offers to leave TLS once the link is set up.
  tls_session(tls_terms terms, bool encrypt, record_writer& output) noexcept;
  tls_session(const tls_session&) = delete;
  ~tls_session();

  const tls_terms& terms() const noexcept { return terms_; }

  /// `shake_hands` and `read` use up these bytes, and never look past the record that they need.
  void feed(byte_view records) noexcept { input_ = records; }
  byte_view unread() const noexcept { return input_; }

  /// Goes as far as the input allows. Yields whether the peer has proved itself.
  result<bool> shake_hands(log_queue& log) noexcept;

  // After that.
  /// Yields 0 if it needs more input. Only bytes that have been verified reach `into`.
  result<std::size_t> read(std::span<std::byte> into) noexcept;
  result<void> write(byte_view plain) noexcept;
  /// For the direction towards the peer.
  result<void> renew_keys() noexcept;
  void say_close_notify() noexcept;

  /// False if both ends have offered to leave TLS.
  bool encrypts() const noexcept;
  /// From its certificate. Empty without one.
  std::string peer_name() const;
  result<path_keys> export_path_keys() const noexcept;

 private:
  struct callbacks;
  struct ssl_deleter {
    void operator()(ssl_st* held) const noexcept;
  };

  result<void> start(log_queue& log);
  error explain_failure() const noexcept;

  tls_terms terms_;
  bool encrypt_;
  bool established_ = false;
  /// Whether OpenSSL has stopped for lack of input. Its own word for that goes by a queue of errors
  /// that the program shares.
  bool starved_ = false;
  bool lacked_memory_ = false;
  record_writer& output_;
  byte_view input_;
  /// Kept so that others with the same credentials find it.
  std::shared_ptr<const class tls_context> context_;
  std::unique_ptr<ssl_st, ssl_deleter> ssl_;
};

}  // namespace rdmio::detail
