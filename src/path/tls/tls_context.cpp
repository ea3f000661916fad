#include "path/tls/tls_context.hpp"

#include <openssl/pem.h>

#include <mutex>
#include <vector>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "path/tls/alpn.hpp"

namespace rdmio::detail {
namespace {

/// Whoever sees one handshake can try keys at leisure.
constexpr std::size_t shortest_key = 32;
constexpr std::size_t longest_key = 256;

/// The fastest first. TLS ties a pre-shared key to one hash, which in OpenSSL is SHA-256.
constexpr const char* key_suites = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";
constexpr const char* certificate_suites =
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";

struct contexts_in_use {
  std::mutex mutex;
  std::vector<const tls_context*> all;
};

void free_pem_items(STACK_OF(X509_INFO) * items) noexcept {
  sk_X509_INFO_pop_free(items, X509_INFO_free);
}

using pem_items = openssl_ptr<STACK_OF(X509_INFO), free_pem_items>;

/// OpenSSL's own would ask on the terminal.
int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*unused*/) noexcept {
  return -1;
}

std::unexpected<error> refuse(const credential& wrong, const std::string& why) {
  const openssl_error cause;
  return failure(cause.lacked_memory() ? out_of_memory() : wrong.refusal(why));
}

/// With OpenSSL's words.
std::unexpected<error> refuse(const credential& wrong) {
  const openssl_error cause;
  return failure(cause.lacked_memory() ? out_of_memory()
                                       : wrong.refusal("OpenSSL refuses it: " + cause.text()));
}

openssl_ptr<BIO, BIO_free> reader_of(const credential& source) noexcept {
  const std::string_view text = source.text.get();
  return openssl_ptr<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

/// Calls `take` for each certificate and revocation list, which says whether OpenSSL has taken it.
template <class Take>
result<void> for_each_pem_item(const credential& source, Take take) {
  const auto reader = reader_of(source);
  const pem_items items(
      reader ? PEM_X509_INFO_read_bio(reader.get(), nullptr, no_passphrase, nullptr) : nullptr);
  if (!items) return refuse(source, "it is damaged, or is not in PEM form");
  bool has_certificate = false;
  for (int i = 0; i < sk_X509_INFO_num(items.get()); ++i) {
    const X509_INFO& item = *sk_X509_INFO_value(items.get(), i);
    if (!take(item)) return refuse(source);
    has_certificate |= item.x509 != nullptr;
  }
  if (has_certificate) return {};
  return refuse(source, "it has no certificate in PEM form (-----BEGIN CERTIFICATE-----)");
}

}  // namespace

result<std::shared_ptr<const tls_context>> tls_context::of(const credential_set& given) {
  // A child must not find one of OpenSSL's locks taken.
  const fork_guard guard;
  auto& in_use = process_wide<contexts_in_use>();
  std::unique_lock lock(in_use.mutex);
  for (const tls_context* each : in_use.all) {
    if (auto known = each->given_ == given ? each->weak_from_this().lock() : nullptr) return known;
  }
  lock.unlock();
  auto made = std::make_shared<tls_context>(given);
  if (const auto loaded = made->load(); !loaded) return failure(loaded.error());
  const std::scoped_lock again(in_use.mutex);
  in_use.all.push_back(made.get());
  return made;
}

tls_context::~tls_context() {
  auto& in_use = process_wide<contexts_in_use>();
  const std::scoped_lock lock(in_use.mutex);
  std::erase(in_use.all, this);
}

result<void> tls_context::load() {
  // A loop may be destroyed after the handlers of `exit`.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  context_.reset(SSL_CTX_new(TLS_method()));
  SSL_CTX* const context = context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, uses_certificates() ? certificate_suites : key_suites) !=
          1 ||
      SSL_CTX_set_num_tickets(context, 0) != 1) {
    const openssl_error cause;
    return failure(cause.lacked_memory() ? out_of_memory()
                                         : error(errc::unsupported,
                                                 "OpenSSL cannot set up TLS 1.3: " + cause.text()));
  }
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  choose_protocols_for(*context);

  auto step = given_.psk ? load_pre_shared_key() : result<void>();
  if (step && given_.cert) step = load_certificate();
  if (step && given_.ca) step = load_authorities();
  return step;
}

result<void> tls_context::load_pre_shared_key() {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  const std::string advice = " (make one with `rdmio keygen FILE` or `openssl rand -hex 32`)";
  std::string_view text = given_.psk.text.get();
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::string& key = key_.get();
  key.reserve(text.size() / 2 + 1);
  std::size_t digits = 0;
  for (const char letter : text) {
    if (std::string_view(" \t\r\n").contains(letter)) continue;
    const int value = OPENSSL_hexchar2int(static_cast<unsigned char>(letter));
    if (value < 0)
      return refuse(given_.psk, "a key is hexadecimal digits and nothing else" + advice);
    if (digits++ % 2 == 0) key += '\0';
    key.back() = static_cast<char>(key.back() * 16 + value);
  }
  const std::string has = "it has " + std::to_string(digits) + " digits, and ";
  if (digits < 2 * shortest_key) {
    return refuse(given_.psk, "the key is too short to be safe: " + has + "needs " +
                                  std::to_string(2 * shortest_key) + advice);
  }
  if (digits > 2 * longest_key || digits % 2 != 0) {
    return refuse(given_.psk, has + "a key has an even number up to " +
                                  std::to_string(2 * longest_key) + advice);
  }
  return {};
}

result<void> tls_context::load_certificate() {
  SSL_CTX* const context = context_.get();
  const auto reader = reader_of(given_.key);
  const openssl_ptr<EVP_PKEY, EVP_PKEY_free> key(
      reader ? PEM_read_bio_PrivateKey(reader.get(), nullptr, no_passphrase, nullptr) : nullptr);
  if (!key) {
    return refuse(given_.key, given_.key.text.get().contains("ENCRYPTED")
                                  ? "it needs a passphrase (remove that with `openssl pkey`)"
                                  : "it has no private key in PEM form");
  }
  bool is_first = true;
  auto loaded = for_each_pem_item(given_.cert, [&](const X509_INFO& item) {
    if (item.x509 == nullptr) return true;
    return std::exchange(is_first, false) ? SSL_CTX_use_certificate(context, item.x509) == 1
                                          : SSL_CTX_add1_chain_cert(context, item.x509) == 1;
  });
  if (!loaded) return loaded;
  if (X509_check_private_key(SSL_CTX_get0_certificate(context), key.get()) != 1)
    return refuse(given_.key,
                  "the key does not match the first certificate of " + given_.cert.name);
  if (SSL_CTX_use_PrivateKey(context, key.get()) != 1) return refuse(given_.key);
  return {};
}

result<void> tls_context::load_authorities() {
  X509_STORE* const store = SSL_CTX_get_cert_store(context_.get());
  // Whatever is listed is trusted, also if it is not a root.
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  return for_each_pem_item(given_.ca, [&](const X509_INFO& item) {
    if (item.crl != nullptr) X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
    return (item.x509 == nullptr || X509_STORE_add_cert(store, item.x509) == 1) &&
           (item.crl == nullptr || X509_STORE_add_crl(store, item.crl) == 1);
  });
}

}  // namespace rdmio::detail
