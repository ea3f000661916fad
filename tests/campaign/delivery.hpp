#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>
#include <rdmio/message.hpp>
#include <rdmio/window.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "campaign/user_memory.hpp"

namespace rdmio::campaign {

enum class job {
  send,
  writable,
  flush,
  shutdown,
  close,
  closed,
  expose,
  revoke,
  read,
  write,
  fetch_add,
  compare_swap,
  receive,
  receive_into,
  read_some,
  read_exactly
};

const char* name_of(job what);
constexpr bool is_receive(job what) { return what >= job::receive; }
constexpr bool uses_window(job what) { return what >= job::expose && what <= job::compare_swap; }
constexpr bool confirms(job what) { return what >= job::flush && what <= job::close; }

inline constexpr std::size_t largest_payload = std::size_t{512} << 10;

/// From this size up, a message's bytes tell which send it came from.
inline constexpr std::size_t telling_size = 16;

/// What is wrong, if anything.
using finding = std::optional<std::string>;

/// Bytes that differ with `choice` and from place to place. They last as long as the process.
std::string_view payload(std::size_t size, std::uint64_t choice);

/// How much has been sent, or has arrived.
struct amount {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

class offer;

/// Owns an operation, as the frame of a task that awaits it does.
class held_operation {
 public:
  virtual ~held_operation() = default;
  /// False once it has a result, which destroying it would lose.
  virtual bool waiting() const = 0;
};

/// All that is known of one operation.
struct record {
  bool succeeded() const { return done && !failure; }
  bool withdrawn() const { return failure == errc::cancelled || failure == errc::timed_out; }
  /// Whether it has been cancelled in any way, or is a revoke that has lost patience.
  bool ran_out_by(duration now) const {
    return destroyed || stop.stop_requested() || now >= std::min(deadline, patient_until);
  }

  job what = job::send;
  std::size_t number = 0;
  bool done = false;
  std::optional<errc> failure;
  duration deadline = duration::max();
  std::stop_source stop{std::nostopstate};
  bool may_be_withdrawn = false;
  bool destroyed = false;
  bool independent = false;

  /// What a send or a write carries, or what a read's memory held before.
  std::string_view content;
  /// The memory that the operation borrows.
  user_memory memory;
  std::array<std::span<const std::byte>, 4> parts;
  /// A copy of what a receive yielded, and the message itself if the program keeps it.
  std::string received;
  std::optional<message> kept;
  /// For a flush, shutdown or close: what the peer's library held when it succeeded.
  std::optional<amount> peer_held;
  /// For a send that has failed: whether the peer may get it all the same.
  bool may_arrive = false;
  /// For a receive: whether a later one has taken a message first.
  bool overtaken = false;
  /// For the send of a `write_then_send`: the write, whose `with_message` is set.
  record* write = nullptr;
  bool with_message = false;

  offer* target = nullptr;
  std::vector<transfer> ranges;
  std::uint64_t expected = 0;
  std::uint64_t found = 0;
  duration patient_until = duration::max();
  /// Whether it keeps to its window, and whether the library must also know that window as open.
  bool legal = true;
  bool must_be_taken = false;
  bool refused = false;
  /// For one that has been denied: the number of the first operation that could know of that.
  std::size_t denied_before = SIZE_MAX;
  bool moves_nothing = false;

  /// Last, since it may use all of the above.
  std::unique_ptr<held_operation> frame;
};

/// The operations of one end, in start order.
using history = std::deque<record>;

/// Judges one direction of a connection after the run.
finding check_delivery(const history& sender, const history& receiver, bool as_stream);

}  // namespace rdmio::campaign
