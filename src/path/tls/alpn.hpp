#pragma once

#include "path/tls/openssl.hpp"

// The ends agree on `encrypt` inside the TLS handshake, where nobody can change what they say.

namespace rdmio::detail {

void choose_protocols_for(SSL_CTX& context) noexcept;
/// At either end. False if there is no memory.
bool offer_protocols(SSL& ssl, bool encrypt) noexcept;
bool has_chosen_cleartext(const SSL& ssl) noexcept;

}  // namespace rdmio::detail
