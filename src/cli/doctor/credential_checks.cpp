#include "cli/doctor/credential_checks.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <chrono>
#include <optional>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "path/tls/certificate_names.hpp"
#include "path/tls/tls_context.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr int days_of_notice = 14;

void check_privacy(const credential& secret, findings& found) {
  struct stat status{};
  if (::stat(secret.path.c_str(), &status) != 0 || (status.st_mode & (S_IRWXG | S_IRWXO)) == 0)
    return;
  found.push_back({severity::warning, secret.name + " is open to other users",
                   fmt::format("chmod 600 '{}'", secret.path)});
}

std::chrono::seconds time_until(const ASN1_TIME* then) noexcept {
  int days = 0;
  int seconds = 0;
  ASN1_TIME_diff(&days, &seconds, nullptr, then);
  return std::chrono::days(days) + std::chrono::seconds(seconds);
}

finding judge_dates(const credential& file, const X509& certificate) {
  const std::string subject =
      fmt::format("{}: the certificate of {}", file.name, quote(identity_in(certificate)));
  const std::string renew =
      fmt::format("openssl x509 -noout -dates -in '{}'  # then renew it", file.path);
  const std::chrono::seconds left = time_until(X509_get0_notAfter(&certificate));
  if (left <= 0s) return {severity::problem, subject + " has expired", renew};
  if (time_until(X509_get0_notBefore(&certificate)) > 0s)
    return {severity::problem, subject + " is not valid yet", "timedatectl  # is the clock right?"};
  const auto days = std::chrono::floor<std::chrono::days>(left).count();
  const std::string text =
      fmt::format("{} is valid for {} more day{}", subject, days, days == 1 ? "" : "s");
  return days < days_of_notice ? finding{severity::warning, text, renew}
                               : finding{severity::ok, text};
}

void check_chain(const tls_context& loaded, findings& found) {
  const credential_set& given = loaded.given();
  found.push_back({severity::ok, given.key.name + " matches its certificate"});
  found.push_back(judge_dates(given.cert, *SSL_CTX_get0_certificate(loaded.get())));
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(loaded.get(), static_cast<void*>(&chain));
  for (int i = 0; i < sk_X509_num(chain); ++i)
    found.push_back(judge_dates(given.cert, *sk_X509_value(chain, i)));
}

void free_certificates(STACK_OF(X509) * held) noexcept { sk_X509_pop_free(held, X509_free); }

/// One that is good may be enough, so only the best is told.
void check_authorities(const tls_context& loaded, findings& found) {
  const openssl_ptr<STACK_OF(X509), free_certificates> listed(
      X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(loaded.get())));
  std::optional<finding> best;
  for (int i = 0; i < sk_X509_num(listed.get()); ++i) {
    const finding next = judge_dates(loaded.given().ca, *sk_X509_value(listed.get(), i));
    if (!best || next.level < best->level) best = next;
  }
  if (best) found.push_back(*best);
}

}  // namespace

connection_options credentials_in(const url& address) {
  connection_options files;
  for (const auto& [name, value] : address.query) {
    if (name == "psk_file") files.psk_file = value;
    if (name == "cert_file") files.cert_file = value;
    if (name == "key_file") files.key_file = value;
    if (name == "ca_file") files.ca_file = value;
  }
  return files;
}

findings check_credentials(const connection_options& files, bool for_server) {
  const auto given = credential_set::read(files, for_server);
  const auto loaded = given ? tls_context::of(*given) : failure(given.error());
  if (!loaded) {
    return {{severity::problem, loaded.error().message(),
             files.psk_file.empty() ? "openssl storeutl -noout -text FILE  # shows what one holds"
                                    : "rdmio keygen FILE  # then copy it to each end"}};
  }
  findings found;
  if (given->psk) {
    found.push_back({severity::ok, fmt::format("{} holds a key of {} bits", given->psk.name,
                                               8 * (*loaded)->pre_shared_key().size())});
  }
  if (given->cert) check_chain(**loaded, found);
  if (given->ca) check_authorities(**loaded, found);
  check_privacy(given->psk ? given->psk : given->key, found);
  return found;
}

}  // namespace rdmio::cli
