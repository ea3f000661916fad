#pragma once

#include <rdmio/error.hpp>

#include "path/tls/openssl.hpp"
#include "path/tls/tls_terms.hpp"

namespace rdmio::detail {

struct tls_circumstances {
  const tls_terms& terms;
  bool uses_certificates;
  bool established;
};

/// Why a session has failed, and what to do about it.
error tls_failure(const SSL& ssl, const openssl_error& cause, const tls_circumstances& known);

}  // namespace rdmio::detail
