#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

// Keys and certificates that tests make when they run. Failures throw.

namespace rdmio::test {

/// Both in PEM form.
struct certified_key {
  std::string cert;
  std::string key;
};

struct certificate_order {
  std::string common_name = "localhost";
  /// As in OpenSSL's configuration. Empty for none.
  std::string alternative_names = "DNS:localhost,IP:127.0.0.1,IP:::1";
  /// From now.
  std::chrono::hours starts{-48};
  std::chrono::hours ends{48};
  bool is_authority = false;
  /// In place of P-256.
  bool uses_rsa = false;
};

/// Without an issuer, it signs itself.
certified_key certify(const certificate_order& order, const certified_key* issuer = nullptr);
certified_key make_authority(const std::string& name, const certified_key* issuer = nullptr);
/// The authority's list, with only that certificate on it.
std::string revocation_list(const certified_key& authority, const certified_key& revoked);
/// As `openssl rand -hex 32` writes it.
std::string random_key();

/// A folder that is removed with it.
class scratch_folder {
 public:
  scratch_folder();
  scratch_folder(const scratch_folder&) = delete;
  ~scratch_folder();

  std::string path(std::string_view name) const { return path_ / name; }
  /// Only its owner may read it. Returns its path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
  int maker_;
};

/// A URL's query, without the "?", that serves both ends. It lasts as long as the process.
const std::string& key_query();
/// The same with certificates, which are for "localhost".
const std::string& certificate_query();

}  // namespace rdmio::test
