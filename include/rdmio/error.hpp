#pragma once

#include <rdmio/detail/language.hpp>

#include <cstdint>
#include <expected>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>

namespace rdmio {

/// The kinds of failure. The numbers never change.
enum class errc {
  end_of_stream = 1,  ///< The peer finished sending, and everything it sent has been received.
  timed_out,          ///< A deadline passed.
  cancelled,          ///< A stop was requested.
  closed,             ///< This end was shut down, closed, aborted or destroyed.
  peer_closed,        ///< The peer closed in good order and takes no more messages.
  peer_lost,          ///< The peer died or aborted, or the link to it was cut.
  rejected,           ///< The server's filter turned the connection down.
  refused,            ///< Nobody is listening, or the server has no room.
  unreachable,        ///< The name does not resolve, or no route leads to the address.
  address_in_use,     ///< Something else listens there.
  no_device,          ///< No RDMA device serves the address, or the device is gone.
  would_block,        ///< There is no room just now.
  too_large,          ///< A size is past its limit.
  invalid_argument,   ///< A URL, an option or an argument is wrong.
  unsupported,        ///< The transport or the device cannot do that.
  access_denied,      ///< A permission is missing, or credentials were not accepted.
  no_resources,       ///< Memory, locked memory, descriptors or device queues ran out.
  protocol,           ///< The peer does not speak rdmio, or broke its rules.
  io_error,           ///< The system or the device failed in some other way.
  application,        ///< The program's own failure, with its `application_code()`.
};

const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(errc kind) noexcept {
  return {static_cast<int>(kind), error_category()};
}

class error;

namespace detail {
/// Its message, for as long as it lasts, without a copy.
const char* text_of(const error& failure) noexcept;
/// Marks the failure of a send or a call that is sure to have had no effect at the peer.
error without_effect(error failure) noexcept;
bool had_no_effect(const error& failure) noexcept;
}  // namespace detail

/// A failure: its kind, and a sentence that names the cause and, where there is one, the fix.
/// Cheap to copy, and safe to share between threads.
class error {
 public:
  /// Carries the kind's standard sentence, and allocates nothing.
  error(errc kind) noexcept : kind_(static_cast<std::uint16_t>(kind)) {}
  /// Copies the texts. Without the memory for them, it carries the standard sentence.
  error(errc kind, std::string_view message, int system_errno = 0,
        std::string_view reply = {}) noexcept;

  /// "`doing`: the system's words for `number`", of the kind that fits that errno.
  static error from_errno(int number, std::string_view doing) noexcept;

  /// A failure of the kind `errc::application`, with a number or an enumerator that is the
  /// program's own. An RPC handler's caller gets both.
  template <class Code>
    requires std::is_integral_v<Code> || std::is_enum_v<Code>
  static error application(Code code, std::string_view message = {}) noexcept {
    return {errc::application, message, static_cast<int>(code)};
  }

  /// The same failure in all but its message, which becomes "`context`: message".
  [[nodiscard]] error with_context(std::string_view context) const noexcept;

  errc kind() const noexcept { return static_cast<errc>(kind_); }
  std::error_code code() const noexcept { return make_error_code(kind()); }
  /// 0 for any other kind than `errc::application`.
  int application_code() const noexcept { return kind() == errc::application ? number_ : 0; }
  std::string message() const;
  /// The errno behind this failure, or 0.
  int system_errno() const noexcept { return kind() != errc::application ? number_ : 0; }
  /// A server's reason for `errc::rejected`, or an RPC handler's text, byte for byte; `message()`
  /// has it escaped.
  std::string_view reply() const noexcept;

  friend bool operator==(const error& failure, errc kind) noexcept {
    return failure.kind() == kind;
  }

 private:
  friend const char* detail::text_of(const error& failure) noexcept;
  friend error detail::without_effect(error failure) noexcept;
  friend bool detail::had_no_effect(const error& failure) noexcept;
  struct texts;

  std::uint16_t kind_;
  bool no_effect_ = false;
  /// An errno, or the application's code.
  int number_ = 0;
  // Shared because one failure ends every pending operation of a connection.
  std::shared_ptr<const texts> texts_;
};

std::ostream& operator<<(std::ostream& out, const error& failure);

}  // namespace rdmio

template <>
struct std::is_error_code_enum<rdmio::errc> : std::true_type {};

/// Makes the exception from `result::value()` say what went wrong.
template <>
class std::bad_expected_access<rdmio::error> : public std::bad_expected_access<void> {
 public:
  explicit bad_expected_access(rdmio::error failure) noexcept : error_(std::move(failure)) {}
  const char* what() const noexcept override { return rdmio::detail::text_of(error_); }
  const rdmio::error& error() const noexcept { return error_; }

 private:
  rdmio::error error_;
};

namespace rdmio {

template <class T = void>
using result = std::expected<T, error>;

namespace detail {

/// It allocates nothing.
error out_of_memory() noexcept;

template <class T>
inline constexpr bool is_result = false;
template <class T>
inline constexpr bool is_result<result<T>> = true;

template <class T>
using as_result = std::conditional_t<is_result<std::remove_cvref_t<T>>, std::remove_cvref_t<T>,
                                     result<std::remove_cvref_t<T>>>;

}  // namespace detail
}  // namespace rdmio
