#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>

namespace rdmio::detail {

template <auto Free>
struct openssl_deleter {
  void operator()(auto* held) const noexcept { Free(held); }
};

template <class T, auto Free>
using openssl_ptr = std::unique_ptr<T, openssl_deleter<Free>>;

inline const unsigned char* as_octets(std::string_view text) noexcept {
  return reinterpret_cast<const unsigned char*>(text.data());
}

inline std::string_view as_text(const unsigned char* octets, std::size_t size) noexcept {
  return {reinterpret_cast<const char*>(octets), size};
}

/// The newest of OpenSSL's errors on this thread. Making it empties their queue, which the program
/// may use too.
class openssl_error {
 public:
  openssl_error() noexcept {
    while (const auto next = ERR_get_error()) {
      lacked_memory_ |= ERR_GET_REASON(next) == ERR_R_MALLOC_FAILURE;
      code_ = next;
    }
  }

  /// An `SSL_R_` constant, or 0 if the error is from another part of OpenSSL.
  int tls_reason() const noexcept {
    return ERR_GET_LIB(code_) == ERR_LIB_SSL ? ERR_GET_REASON(code_) : 0;
  }
  bool lacked_memory() const noexcept { return lacked_memory_; }
  std::string text() const {
    const char* const words = ERR_reason_error_string(code_);
    return words != nullptr ? words : "OpenSSL gives no reason";
  }

 private:
  decltype(ERR_get_error()) code_ = 0;
  bool lacked_memory_ = false;
};

}  // namespace rdmio::detail
