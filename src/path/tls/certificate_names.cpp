#include "path/tls/certificate_names.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

void free_octets(unsigned char* held) noexcept { OPENSSL_free(held); }

/// Empty if it has a zero byte, which would make it another name to a C function.
std::string name_in(const ASN1_STRING* name) {
  unsigned char* converted = nullptr;
  const int size = ASN1_STRING_to_UTF8(&converted, name);
  const openssl_ptr<unsigned char, free_octets> held(converted);
  if (size < 0 && openssl_error().lacked_memory()) throw std::bad_alloc();
  const std::string_view text = as_text(converted, static_cast<std::size_t>(std::max(size, 0)));
  return text.contains('\0') ? std::string() : std::string(text);
}

}  // namespace

result<void> expect_name(SSL& ssl, std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  const std::string bare(name.contains(':') ? name.substr(0, name.find('%')) : name);
  X509_VERIFY_PARAM* const checks = SSL_get0_param(&ssl);
  X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  // To OpenSSL, no name means any, and one that starts with a dot means all below it.
  if (!bare.empty() && !bare.starts_with('.') && !bare.contains('\0') &&
      (X509_VERIFY_PARAM_set1_ip_asc(checks, bare.c_str()) == 1 ||
       (X509_VERIFY_PARAM_set1_host(checks, bare.data(), bare.size()) == 1 &&
        SSL_set_tlsext_host_name(&ssl, bare.c_str()) == 1)))
    return {};
  if (openssl_error().lacked_memory()) return failure(out_of_memory());
  return failure(errc::invalid_argument,
                 "no certificate can be for " + quote(name) + " (set server_name)");
}

std::string identity_in(const X509& certificate) {
  const openssl_ptr<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  if (!names && openssl_error().lacked_memory()) throw std::bad_alloc();
  for (const int wanted : {GEN_URI, GEN_DNS}) {
    for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
      int kind = 0;
      const void* const value =
          GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), i), &kind);
      if (kind == wanted) return name_in(static_cast<const ASN1_STRING*>(value));
    }
  }
  // The last of several is the most specific.
  const X509_NAME* const subject = X509_get_subject_name(&certificate);
  for (int i = X509_NAME_entry_count(subject) - 1; i >= 0; --i) {
    const X509_NAME_ENTRY* const entry = X509_NAME_get_entry(subject, i);
    if (OBJ_obj2nid(X509_NAME_ENTRY_get_object(entry)) == NID_commonName)
      return name_in(X509_NAME_ENTRY_get_data(entry));
  }
  return {};
}

}  // namespace rdmio::detail
