#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>
#include <rdmio/message.hpp>

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

namespace rdmio::campaign {

enum class job {
  send,
  writable,
  flush,
  shutdown,
  close,
  closed,
  receive,
  receive_into,
  read_some,
  read_exactly
};

const char* name_of(job what);
constexpr bool is_receive(job what) { return what >= job::receive; }
constexpr bool confirms(job what) { return what >= job::flush && what <= job::close; }

inline constexpr std::size_t largest_payload = std::size_t{512} << 10;

/// Bytes that differ with `choice` and from place to place. They last as long as the process.
std::string_view payload(std::size_t size, std::uint64_t choice);

/// How much has been sent, or has arrived.
struct amount {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

/// All that is known of one operation.
struct record {
  bool succeeded() const { return done && !failure; }
  bool withdrawn() const { return failure == errc::cancelled || failure == errc::timed_out; }

  job what = job::send;
  std::size_t number = 0;
  bool done = false;
  std::optional<errc> failure;
  duration deadline = duration::max();
  std::stop_source stop{std::nostopstate};

  /// What a send carries.
  std::string_view content;
  /// The memory that the operation borrows.
  std::string buffer;
  std::array<std::span<const std::byte>, 4> parts;
  /// A copy of what a receive yielded, and the message itself if the program keeps it.
  std::string received;
  std::optional<message> kept;
  /// For a flush, shutdown or close: what the peer's library held when it succeeded.
  std::optional<amount> peer_held;
};

/// The operations of one end, in start order.
using history = std::deque<record>;

/// What a receive's buffer is filled with once it has completed.
inline constexpr char poison = '\x5a';

/// Judges one direction of a connection after the run. Returns what is wrong, if anything.
std::optional<std::string> check_delivery(const history& sender, const history& receiver,
                                          bool as_stream);

}  // namespace rdmio::campaign
