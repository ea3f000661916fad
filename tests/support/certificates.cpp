#include "support/certificates.hpp"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>
#include <stdexcept>

#include "path/tls/openssl.hpp"

namespace rdmio::test {
namespace {

using detail::openssl_ptr;
using bio_ptr = openssl_ptr<BIO, BIO_free>;
using certificate_ptr = openssl_ptr<X509, X509_free>;
using key_ptr = openssl_ptr<EVP_PKEY, EVP_PKEY_free>;

void must(bool worked) {
  if (!worked) throw std::runtime_error("OpenSSL: " + detail::openssl_error().text());
}

template <class Write>
std::string as_pem(Write write) {
  const bio_ptr out(BIO_new(BIO_s_mem()));
  must(write(out.get()) == 1);
  char* text = nullptr;
  const auto size = BIO_get_mem_data(out.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

certificate_ptr certificate_of(const certified_key& both) {
  const bio_ptr in(BIO_new_mem_buf(both.cert.c_str(), -1));
  return certificate_ptr(PEM_read_bio_X509(in.get(), nullptr, nullptr, nullptr));
}

key_ptr key_of(const certified_key& both) {
  const bio_ptr in(BIO_new_mem_buf(both.key.c_str(), -1));
  return key_ptr(PEM_read_bio_PrivateKey(in.get(), nullptr, nullptr, nullptr));
}

void extend(X509& made, int kind, const char* value) {
  const openssl_ptr<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, kind, value));
  must(extension && X509_add_ext(&made, extension.get(), -1) == 1);
}

const scratch_folder& process_folder() {
  static const scratch_folder folder;
  return folder;
}

}  // namespace

certified_key certify(const certificate_order& order, const certified_key* issuer) {
  static std::atomic<int> serial_number = 0;
  const key_ptr key(order.uses_rsa ? EVP_RSA_gen(2048) : EVP_EC_gen("P-256"));
  const certificate_ptr made(X509_new());
  X509_set_version(made.get(), X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(made.get()), ++serial_number);
  X509_gmtime_adj(X509_getm_notBefore(made.get()), std::chrono::seconds(order.starts).count());
  X509_gmtime_adj(X509_getm_notAfter(made.get()), std::chrono::seconds(order.ends).count());
  must(X509_set_pubkey(made.get(), key.get()) == 1);
  const openssl_ptr<X509_NAME, X509_NAME_free> name(X509_NAME_new());
  must(X509_NAME_add_entry_by_txt(name.get(), "CN", MBSTRING_UTF8,
                                  detail::as_octets(order.common_name),
                                  static_cast<int>(order.common_name.size()), -1, 0) == 1);
  X509_set_subject_name(made.get(), name.get());
  if (order.is_authority) extend(*made, NID_basic_constraints, "critical,CA:TRUE");
  if (!order.alternative_names.empty())
    extend(*made, NID_subject_alt_name, order.alternative_names.c_str());

  const certificate_ptr above = issuer != nullptr ? certificate_of(*issuer) : nullptr;
  const key_ptr signer = issuer != nullptr ? key_of(*issuer) : nullptr;
  X509_set_issuer_name(made.get(), X509_get_subject_name(above ? above.get() : made.get()));
  must(X509_sign(made.get(), signer ? signer.get() : key.get(), EVP_sha256()) > 0);
  return {as_pem([&](BIO* out) { return PEM_write_bio_X509(out, made.get()); }),
          as_pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

certified_key make_authority(const std::string& name, const certified_key* issuer) {
  return certify({.common_name = name, .alternative_names = {}, .is_authority = true}, issuer);
}

std::string revocation_list(const certified_key& authority, const certified_key& revoked) {
  const openssl_ptr<X509_CRL, X509_CRL_free> list(X509_CRL_new());
  const openssl_ptr<ASN1_TIME, ASN1_TIME_free> since(X509_gmtime_adj(nullptr, -60));
  X509_CRL_set_issuer_name(list.get(), X509_get_subject_name(certificate_of(authority).get()));
  X509_CRL_set1_lastUpdate(list.get(), since.get());
  X509_REVOKED* const entry = X509_REVOKED_new();
  X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(certificate_of(revoked).get()));
  X509_REVOKED_set_revocationDate(entry, since.get());
  X509_CRL_add0_revoked(list.get(), entry);
  must(X509_CRL_sign(list.get(), key_of(authority).get(), EVP_sha256()) > 0);
  return as_pem([&](BIO* out) { return PEM_write_bio_X509_CRL(out, list.get()); });
}

std::string random_key() {
  std::array<unsigned char, 64> digits{};
  must(RAND_bytes(digits.data(), digits.size()) == 1);
  std::string text;
  for (const unsigned char each : digits) text += "0123456789abcdef"[each % 16];
  return text + '\n';
}

scratch_folder::scratch_folder() : maker_(::getpid()) {
  std::string name = std::filesystem::temp_directory_path() / "rdmio-credentials-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path_ = name;
}

scratch_folder::~scratch_folder() {
  std::error_code ignored;
  if (::getpid() == maker_) std::filesystem::remove_all(path_, ignored);
}

std::string scratch_folder::write(std::string_view name, std::string_view contents) const {
  std::ofstream(path(name), std::ios::binary) << contents;
  std::filesystem::permissions(
      path(name), std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  return path(name);
}

const std::string& key_query() {
  static const std::string query = "psk_file=" + process_folder().write("psk", random_key());
  return query;
}

const std::string& certificate_query() {
  static const std::string query = [] {
    const scratch_folder& folder = process_folder();
    const certified_key authority = make_authority("authority");
    const certified_key own = certify({}, &authority);
    return "server_name=localhost&ca_file=" + folder.write("ca", authority.cert) +
           "&cert_file=" + folder.write("cert", own.cert) +
           "&key_file=" + folder.write("key", own.key);
  }();
  return query;
}

}  // namespace rdmio::test
