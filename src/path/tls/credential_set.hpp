#pragma once

#include <rdmio/error.hpp>
#include <rdmio/options.hpp>

#include <string>

namespace rdmio::detail {

/// Bytes that are wiped when they go.
class secret_text {
 public:
  secret_text() = default;
  explicit secret_text(std::string_view text) : text_(text) {}
  secret_text(const secret_text&) = default;
  secret_text(secret_text&&) noexcept = default;
  secret_text& operator=(secret_text&& other) noexcept {
    text_.swap(other.text_);
    return *this;
  }
  ~secret_text();

  std::string& get() noexcept { return text_; }
  std::string_view get() const noexcept { return text_; }
  bool operator==(const secret_text&) const = default;

 private:
  std::string text_;
};

/// A key or certificates, as their file has them.
struct credential {
  explicit operator bool() const noexcept { return !name.empty(); }
  /// "bad option psk_file 'a.key': `why`".
  error refusal(std::string_view why) const;
  bool operator==(const credential&) const = default;

  /// For errors: the option, and its file. Empty if it has not been given.
  std::string name;
  /// Absolute. Empty unless it is a file that can be read again.
  std::string path;
  secret_text text;
};

/// What one end proves itself and checks its peer with.
struct credential_set {
  /// Fails unless the options make a whole set for that end.
  static result<credential_set> read(const connection_options& options, bool for_server);
  /// With what its files hold now.
  result<credential_set> read_again() const;
  bool operator==(const credential_set&) const = default;

  credential psk;
  credential cert;
  credential key;
  credential ca;
  bool for_server = false;
};

bool has_credentials(const connection_options& options) noexcept;

}  // namespace rdmio::detail
