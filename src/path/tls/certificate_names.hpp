#pragma once

#include <rdmio/error.hpp>

#include "path/tls/openssl.hpp"

namespace rdmio::detail {

/// Has a client's handshake fail unless the certificate is for this host name or IP address.
result<void> expect_name(SSL& ssl, std::string_view name);

/// The first URI among its alternative names, else the first DNS name, else its common name.
std::string identity_in(const X509& certificate);

}  // namespace rdmio::detail
