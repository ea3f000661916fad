#include "conformance/environment.hpp"

#include <cstdlib>

#include "support/certificates.hpp"

namespace rdmio::test {

std::string environment::with_credentials(std::string_view url) const {
  if (secured == security::none) return std::string(url);
  return std::string(url) + (url.contains('?') ? '&' : '?') +
         (secured == security::certificates ? certificate_query() : key_query()) +
         (encrypts() ? "" : "&encrypt=false");
}

subject secured(const subject& plain, security how) {
  std::string name = plain.name;
  const bool has_prefix = name.starts_with("verbs_") || name.starts_with("shared_");
  name.insert(has_prefix ? name.find('_') + 1 : 0, how == security::key            ? "psk_"
                                                   : how == security::certificates ? "cert_"
                                                                                   : "clear_");
  const auto make = [plain, how] {
    auto made = plain.make();
    made->secured = how;
    return made;
  };
  return {name, make, how};
}

void add_secured(std::vector<subject>& all, const std::vector<subject>& chosen) {
  if (::secure_getenv("RDMIO_TEST_ALL_CREDENTIALS") == nullptr) {
    all.insert(all.end(), chosen.begin(), chosen.end());
    return;
  }
  for (const subject& plain : std::vector(all)) {
    for (const security how : {security::key, security::certificates, security::cleartext})
      all.push_back(secured(plain, how));
  }
}

}  // namespace rdmio::test
