#pragma once

#include <rdmio/error.hpp>

#include <cerrno>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>

// Failures are often met when memory has run out, so nothing here throws.

namespace rdmio::detail {

/// Calls `work`. False if that ran out of memory.
template <class Work>
bool had_memory(Work work) noexcept {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

/// Calls `work`, which returns a `result`, and makes a lack of memory its failure.
template <class Work>
std::invoke_result_t<Work&> or_out_of_memory(Work&& work) noexcept {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return std::unexpected(out_of_memory());
  }
}

/// An error with the text that `words` puts together, if there is the memory for that.
template <class Words>
error worded(errc kind, Words words, int system_errno = 0, std::string_view reply = {}) noexcept {
  try {
    return {kind, words(), system_errno, reply};
  } catch (const std::bad_alloc&) {
    return {kind, {}, system_errno};
  }
}

inline std::unexpected<error> failure(error cause) noexcept {
  return std::unexpected(std::move(cause));
}

inline std::unexpected<error> failure(errc kind, std::string_view message) noexcept {
  return std::unexpected(error(kind, message));
}

/// The failure that errno holds.
inline std::unexpected<error> system_failure(std::string_view doing) noexcept {
  return std::unexpected(error::from_errno(errno, doing));
}

/// `deed` follows "it", as in "overran the window".
inline error protocol_violation(std::string_view deed) noexcept {
  return worded(errc::protocol,
                [&] { return "the peer broke the protocol: it " + std::string(deed); });
}

inline error dropped_with_write(errc why) noexcept {
  return {why == errc::timed_out ? why : errc::cancelled,
          "it was dropped with a cancelled write before it, or with one that failed"};
}

inline error trespass() noexcept {
  return {errc::access_denied, "the peer reached for bytes that are not offered to it"};
}

inline error peer_disconnected() noexcept {
  return {errc::peer_lost, "the peer disconnected without a goodbye: it has died or aborted"};
}

inline error not_rdmio() noexcept { return {errc::protocol, "the peer does not speak rdmio"}; }

/// The same failure, told as "`context`: cause".
inline error in_context(std::string_view context, const error& cause) noexcept {
  return cause.with_context(context);
}

/// The same for a context in two parts, which may take memory to join.
inline error in_context(std::string_view context, std::string_view subject, error cause) noexcept {
  had_memory([&] { cause = cause.with_context(std::string(context).append(subject)); });
  return cause;
}

/// Keeps the value, if there is one.
template <class T>
result<void> assign(T& to, result<T> made) {
  if (!made) return failure(made.error());
  to = std::move(*made);
  return {};
}

}  // namespace rdmio::detail
