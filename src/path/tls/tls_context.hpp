#pragma once

#include <memory>

#include "path/tls/credential_set.hpp"
#include "path/tls/openssl.hpp"

namespace rdmio::detail {

/// Credentials as OpenSSL has parsed and checked them. It never changes, so any thread may use it.
class tls_context : public std::enable_shared_from_this<tls_context> {
 public:
  /// Parsing costs more than a handshake, so all who have the same credentials at a time share one.
  /// An empty set is for handshakes that bring their own key.
  static result<std::shared_ptr<const tls_context>> of(const credential_set& given);

  explicit tls_context(credential_set given) noexcept : given_(std::move(given)) {}
  ~tls_context();

  SSL_CTX* get() const noexcept { return context_.get(); }
  const credential_set& given() const noexcept { return given_; }
  bool uses_certificates() const noexcept { return given_.cert || given_.ca; }
  /// Decoded.
  std::string_view pre_shared_key() const noexcept { return key_.get(); }

 private:
  result<void> load();
  result<void> load_pre_shared_key();
  result<void> load_certificate();
  result<void> load_authorities();

  credential_set given_;
  secret_text key_;
  openssl_ptr<SSL_CTX, SSL_CTX_free> context_;
};

}  // namespace rdmio::detail
