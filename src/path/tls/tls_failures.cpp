#include "path/tls/tls_failures.hpp"

#include <optional>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

/// Each of these three goes on from "the server" or "the client".
std::string flaw_in_certificate(int verdict, const tls_circumstances& known) {
  if (!known.uses_certificates) return " has a certificate, and this end has a pre-shared key";
  switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return "'s certificate is not for the name " + quote(known.terms.server_name) +
             " (dial a name that it has, or set server_name)";
    case X509_V_ERR_CERT_HAS_EXPIRED: return "'s certificate has expired, or one in its chain has";
    case X509_V_ERR_CERT_NOT_YET_VALID: return "'s certificate is not valid yet (check the clocks)";
    case X509_V_ERR_CERT_REVOKED: return "'s certificate has been revoked";
    default:
      return "'s certificate is not trusted: " +
             std::string(X509_verify_cert_error_string(verdict)) + " (check ca_file)";
  }
}

const char* meaning_of_alert(int alert, const tls_circumstances& known) noexcept {
  switch (alert) {
    case SSL_AD_CERTIFICATE_REQUIRED: return " demands a certificate (set cert_file and key_file)";
    case SSL_AD_CERTIFICATE_EXPIRED: return " says that this end's certificate has expired";
    case SSL_AD_CERTIFICATE_REVOKED: return " says that this end's certificate has been revoked";
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
      return " says that this end's certificate is not for this use (see its extended key usage)";
    case SSL_AD_UNKNOWN_CA:
      return known.terms.dials ? " does not trust this end's certificate (check its ca_file)"
                               : " does not trust this end's certificate (check its ca_file), or "
                                 "has a pre-shared key";
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_CERTIFICATE_UNKNOWN:
      return known.terms.dials ? " refuses this end's certificate, which may not be valid yet"
                               : " refuses this end's certificate: it is not for the name that "
                                 "was dialled, or is not valid yet";
    case SSL_AD_DECRYPT_ERROR:
    case SSL_AD_ILLEGAL_PARAMETER:
      if (!known.uses_certificates) return " has a different pre-shared key";
      return alert == SSL_AD_DECRYPT_ERROR
                 ? " does not trust this end's certificate, whose signature is not its authority's"
                 : nullptr;
    case SSL_AD_HANDSHAKE_FAILURE:
      if (!known.terms.dials) return nullptr;
      return known.uses_certificates
                 ? " has no certificate that this end can use (does it have a pre-shared key?)"
                 : " does not take this end's pre-shared key";
    default: return nullptr;
  }
}

const char* meaning_of_reason(int reason, const tls_circumstances& known) noexcept {
  switch (reason) {
    case SSL_R_BINDER_DOES_NOT_VERIFY: return " has a different pre-shared key";
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
      return " has no certificate, and ca_file demands one";
    case SSL_R_NO_SHARED_CIPHER:
    case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
    case SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS:
      return known.uses_certificates ? nullptr : " has no pre-shared key, and this end has one";
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION: return " does not speak TLS 1.3";
    default:
      return reason >= SSL_AD_REASON_OFFSET ? meaning_of_alert(reason - SSL_AD_REASON_OFFSET, known)
                                            : nullptr;
  }
}

}  // namespace

error tls_failure(const SSL& ssl, const openssl_error& cause, const tls_circumstances& known) {
  const int reason = cause.tls_reason();
  // Only a `goodbye` ends a connection in good order, and the owner has had any that came.
  if (reason == 0 && (SSL_get_shutdown(&ssl) & SSL_RECEIVED_SHUTDOWN) != 0)
    return peer_disconnected();

  const std::string peer = known.terms.dials ? "the server" : "the client";
  if (reason == SSL_R_CERTIFICATE_VERIFY_FAILED) {
    const auto verdict = static_cast<int>(SSL_get_verify_result(&ssl));
    return {errc::access_denied, peer + flaw_in_certificate(verdict, known)};
  }
  // A client learns what the server makes of its certificate only after its own handshake.
  const bool may_be_refused = !known.established || (known.terms.dials && known.uses_certificates);
  if (const char* const meaning = may_be_refused ? meaning_of_reason(reason, known) : nullptr)
    return {errc::access_denied, peer + meaning};
  if (reason == SSL_AD_REASON_OFFSET + SSL_AD_INTERNAL_ERROR)
    return {errc::peer_lost, "TLS has failed at the peer, which may be out of memory"};
  if (!known.established) return {errc::protocol, "the TLS handshake has failed: " + cause.text()};
  return {errc::protocol,
          "encrypted bytes were changed, lost or repeated on the way (" + cause.text() + ')'};
}

}  // namespace rdmio::detail
