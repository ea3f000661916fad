#include "path/tls/alpn.hpp"

namespace rdmio::detail {
namespace {

/// Each behind its length. A client that names neither is taken to mean the second.
constexpr std::string_view both_protocols = "\x0frdmio-cleartext\x05rdmio";
constexpr std::string_view encrypted_protocol = both_protocols.substr(16);
constexpr std::string_view cleartext_name = both_protocols.substr(1, 15);

int choose_protocol(SSL* ssl, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* theirs, unsigned their_size, void* /*unused*/) noexcept {
  const auto& own = *static_cast<const std::string_view*>(SSL_get_app_data(ssl));
  unsigned char* found = nullptr;
  if (SSL_select_next_proto(&found, size, as_octets(own), static_cast<unsigned>(own.size()), theirs,
                            their_size) != OPENSSL_NPN_NEGOTIATED)
    return SSL_TLSEXT_ERR_NOACK;
  *chosen = found;
  return SSL_TLSEXT_ERR_OK;
}

}  // namespace

void choose_protocols_for(SSL_CTX& context) noexcept {
  SSL_CTX_set_alpn_select_cb(&context, choose_protocol, nullptr);
}

bool offer_protocols(SSL& ssl, bool encrypt) noexcept {
  const std::string_view& own = encrypt ? encrypted_protocol : both_protocols;
  return SSL_set_app_data(&ssl, const_cast<std::string_view*>(&own)) == 1 &&
         SSL_set_alpn_protos(&ssl, as_octets(own), static_cast<unsigned>(own.size())) == 0;
}

bool has_chosen_cleartext(const SSL& ssl) noexcept {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(&ssl, &name, &size);
  return as_text(name, size) == cleartext_name;
}

}  // namespace rdmio::detail
