#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>

namespace rdmio::detail {

class credentials;

/// A pre-shared key that both ends export from the TLS session of a connection's first link. Every
/// further link is opened with it, and so proves that it belongs to that very connection.
struct path_key {
  /// It travels in the clear.
  using name = std::array<unsigned char, 16>;

  name id{};
  std::array<unsigned char, 32> secret{};
};

/// One for each direction of dialling, so that an end cannot be led back to itself.
struct path_keys {
  /// For links that this end accepts, and for those that it dials.
  path_key own;
  path_key peers;
};

class path_key_finder {
 public:
  /// Null if no open connection has it.
  virtual const path_key* find_key(const path_key::name& id) noexcept = 0;

 protected:
  ~path_key_finder() = default;
};

/// How one link is to be secured.
struct tls_terms {
  bool dials = false;
  /// For a first link. Null for a further one.
  std::shared_ptr<credentials> own = nullptr;
  /// What the server's certificate must name.
  std::string server_name = {};
  /// For a further link: at the end that dials, and at the other.
  path_key key = {};
  path_key_finder* finder = nullptr;
};

}  // namespace rdmio::detail
