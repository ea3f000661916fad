#pragma once

#include <rdmio/detail/language.hpp>

#include <expected>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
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
  access_denied,      ///< A permission is missing.
  no_resources,       ///< Memory, locked memory, descriptors or device queues ran out.
  protocol,           ///< The peer does not speak rdmio, or broke its rules.
  io_error,           ///< The system or the device failed in some other way.
};

const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(errc kind) noexcept {
  return {static_cast<int>(kind), error_category()};
}

class error;

namespace detail {
/// Its message, for as long as it lasts, without a copy.
const char* text_of(const error& failure) noexcept;
}  // namespace detail

/// A failure: its kind, and a sentence that names the cause and, where there is one, the fix.
/// Cheap to copy, and safe to share between threads.
class error {
 public:
  /// Carries the kind's standard sentence, and allocates nothing.
  error(errc kind) noexcept : kind_(kind) {}
  /// Copies the texts. Without the memory for them, it carries the standard sentence.
  error(errc kind, std::string_view message, int system_errno = 0,
        std::string_view reply = {}) noexcept;

  /// "`doing`: the system's words for `number`", of the kind that fits that errno.
  static error from_errno(int number, std::string_view doing) noexcept;

  errc kind() const noexcept { return kind_; }
  std::error_code code() const noexcept { return make_error_code(kind_); }
  std::string message() const;
  /// The errno behind this failure, or 0.
  int system_errno() const noexcept { return errno_; }
  /// For `errc::rejected`, the server's reason byte for byte; `message()` has it escaped.
  std::string_view reply() const noexcept;

  friend bool operator==(const error& failure, errc kind) noexcept { return failure.kind_ == kind; }

 private:
  friend const char* detail::text_of(const error& failure) noexcept;
  struct texts;

  errc kind_;
  int errno_ = 0;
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

}  // namespace detail
}  // namespace rdmio
