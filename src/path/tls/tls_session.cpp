#include "path/tls/tls_session.hpp"

#include "base/fork.hpp"
#include "path/tls/alpn.hpp"
#include "path/tls/certificate_names.hpp"
#include "path/tls/credentials.hpp"
#include "path/tls/tls_context.hpp"
#include "path/tls/tls_failures.hpp"

namespace rdmio::detail {
namespace {

/// A server ignores it, since a holder of the key could say any.
constexpr const char* shared_key_identity = "rdmio";
constexpr std::string_view path_key_label = "EXPORTER-rdmio-path-keys";

}  // namespace

struct tls_session::callbacks {
  static tls_session& of(const SSL* ssl) noexcept {
    return *static_cast<tls_session*>(BIO_get_data(SSL_get_rbio(ssl)));
  }

  static int read(BIO* bio, char* into, std::size_t most, std::size_t* size) noexcept {
    auto& self = *static_cast<tls_session*>(BIO_get_data(bio));
    *size = std::min(most, self.input_.size());
    copy_bytes(reinterpret_cast<std::byte*>(into), self.input_.first(*size));
    self.input_ = self.input_.subspan(*size);
    self.starved_ = *size == 0;
    self.starved_ ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
    return self.starved_ ? 0 : 1;
  }

  static int write(BIO* bio, const char* from, std::size_t size, std::size_t* taken) noexcept {
    auto& self = *static_cast<tls_session*>(BIO_get_data(bio));
    BIO_clear_retry_flags(bio);
    self.lacked_memory_ =
        self.lacked_memory_ || !self.output_.put(view_of(std::string_view(from, size)));
    *taken = self.lacked_memory_ ? 0 : size;
    return self.lacked_memory_ ? 0 : 1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) noexcept {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  /// It lasts as long as the process.
  static const BIO_METHOD* method() {
    static const BIO_METHOD* const made = [] {
      BIO_METHOD* const table = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "rdmio link");
      if (table == nullptr) throw std::bad_alloc();
      BIO_meth_set_read_ex(table, read);
      BIO_meth_set_write_ex(table, write);
      BIO_meth_set_ctrl(table, control);
      return table;
    }();
    return made;
  }

  static unsigned copy_key(std::span<const unsigned char> key, unsigned char* into,
                           unsigned most) noexcept {
    if (key.size() > most) return 0;
    std::ranges::copy(key, into);
    return static_cast<unsigned>(key.size());
  }

  static unsigned copy_shared_key(const tls_session& self, unsigned char* into,
                                  unsigned most) noexcept {
    const std::string_view key = self.context_->pre_shared_key();
    return copy_key({as_octets(key), key.size()}, into, most);
  }

  static unsigned offer_key(SSL* ssl, const char* /*hint*/, char* identity, unsigned most_letters,
                            unsigned char* key, unsigned most) noexcept {
    const tls_session& self = of(ssl);
    if (self.terms_.own) {
      OPENSSL_strlcpy(identity, shared_key_identity, most_letters);
      return copy_shared_key(self, key, most);
    }
    const path_key& own = self.terms_.key;
    OPENSSL_buf2hexstr_ex(identity, most_letters, nullptr, own.id.data(), own.id.size(), '\0');
    return copy_key(own.secret, key, most);
  }

  static unsigned find_key(SSL* ssl, const char* identity, unsigned char* key,
                           unsigned most) noexcept {
    const tls_session& self = of(ssl);
    if (self.terms_.own) return copy_shared_key(self, key, most);
    path_key::name id{};
    const path_key* const found =
        OPENSSL_hexstr2buf_ex(id.data(), id.size(), nullptr, identity, '\0') == 1
            ? self.terms_.finder->find_key(id)
            : nullptr;
    return found != nullptr ? copy_key(found->secret, key, most) : 0;
  }
};

tls_session::tls_session(tls_terms terms, bool encrypt, record_writer& output) noexcept
    : terms_(std::move(terms)), encrypt_(encrypt), output_(output) {}

tls_session::~tls_session() { OPENSSL_cleanse(&terms_.key, sizeof terms_.key); }

void tls_session::ssl_deleter::operator()(ssl_st* held) const noexcept { SSL_free(held); }

result<void> tls_session::start(log_queue& log) {
  if (auto found = assign(context_, terms_.own ? terms_.own->current(log) : tls_context::of({}));
      !found)
    return found;
  const BIO_METHOD* const method = callbacks::method();
  ssl_.reset(SSL_new(context_->get()));
  SSL* const ssl = ssl_.get();
  BIO* const bio = ssl != nullptr ? BIO_new(method) : nullptr;
  if (bio == nullptr) return failure(out_of_memory());
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl, bio, bio);

  // A client with a key trusts no authority, so a server cannot offer a certificate in its place.
  const bool verifies = terms_.dials || context_->given().ca;
  SSL_set_verify(
      ssl, verifies ? SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT : SSL_VERIFY_NONE, nullptr);
  if (!offer_protocols(*ssl, encrypt_)) return failure(out_of_memory());
  terms_.dials ? SSL_set_connect_state(ssl) : SSL_set_accept_state(ssl);
  if (context_->uses_certificates())
    return terms_.dials ? expect_name(*ssl, terms_.server_name) : result<void>();
  terms_.dials ? SSL_set_psk_client_callback(ssl, callbacks::offer_key)
               : SSL_set_psk_server_callback(ssl, callbacks::find_key);
  return {};
}

result<bool> tls_session::shake_hands(log_queue& log) noexcept {
  if (!ssl_) {
    const auto started = or_out_of_memory([&] { return start(log); });
    if (!started) return failure(started.error());
  }
  // A child must not find one of OpenSSL's locks taken.
  const fork_guard guard;
  established_ = SSL_do_handshake(ssl_.get()) == 1;
  if (!established_ && !std::exchange(starved_, false)) return failure(explain_failure());
  if (established_) ERR_clear_error();
  return established_;
}

result<std::size_t> tls_session::read(std::span<std::byte> into) noexcept {
  std::size_t size = 0;
  if ((input_.empty() && SSL_pending(ssl_.get()) == 0) ||
      SSL_read_ex(ssl_.get(), into.data(), into.size(), &size) == 1 ||
      std::exchange(starved_, false))
    return size;
  return failure(explain_failure());
}

result<void> tls_session::write(byte_view plain) noexcept {
  std::size_t size = 0;
  if (plain.empty() || SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &size) == 1) return {};
  return failure(explain_failure());
}

result<void> tls_session::renew_keys() noexcept {
  const fork_guard guard;
  if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1 &&
      SSL_do_handshake(ssl_.get()) == 1)
    return {};
  return failure(explain_failure());
}

void tls_session::say_close_notify() noexcept {
  if (SSL_shutdown(ssl_.get()) < 0) ERR_clear_error();
}

error tls_session::explain_failure() const noexcept {
  const openssl_error cause;
  if (lacked_memory_ || cause.lacked_memory()) return out_of_memory();
  error explained = out_of_memory();
  had_memory([&] {
    explained = tls_failure(*ssl_, cause, {terms_, context_->uses_certificates(), established_});
  });
  return explained;
}

bool tls_session::encrypts() const noexcept { return encrypt_ || !has_chosen_cleartext(*ssl_); }

std::string tls_session::peer_name() const {
  const X509* const certificate = SSL_get0_peer_certificate(ssl_.get());
  return certificate != nullptr ? identity_in(*certificate) : std::string();
}

result<path_keys> tls_session::export_path_keys() const noexcept {
  static_assert(std::has_unique_object_representations_v<path_keys>);
  const fork_guard guard;
  path_keys keys;
  if (SSL_export_keying_material(ssl_.get(), reinterpret_cast<unsigned char*>(&keys), sizeof keys,
                                 path_key_label.data(), path_key_label.size(), nullptr, 0, 0) != 1)
    return failure(explain_failure());
  if (terms_.dials) std::swap(keys.own, keys.peers);
  return keys;
}

}  // namespace rdmio::detail
