#pragma once

#include <algorithm>
#include <chrono>

#include "harness.hpp"

// The message tests of `rdmio bench`, for any link with these:
//
//   send_payload()   sends the settings' payload
//   send(bytes)      sends a copy
//   receive()        returns the next message, in this process's own memory until the next call
//   echo()           sends back what it last received

namespace peers {

/// A message of another size than the payload's ends a run.
inline constexpr std::byte marker[1]{};

template <class Link>
[[noreturn]] void answer_messages(const settings& given, Link& link) {
  announce();
  while (given.test == "latency") {
    link.receive();
    link.echo();
  }
  for (std::uint64_t count = 0;;) {
    const bytes message = link.receive();
    if (message.size() != given.payload.size()) {
      link.send(std::as_bytes(std::span(&count, 1)));
      count = 0;
    } else if (count++ == 0) {
      verify_echo(given, message);
    }
  }
}

template <class Link>
std::uint64_t ping_pong(const settings& given, Link& link, const std::atomic<bool>& over,
                        rdmio::cli::histogram& round_trips) {
  rdmio::time_point previous;
  for (std::uint64_t count = 1;; ++count) {
    link.send_payload();
    // The clock is read while the message is under way, so that it delays nothing.
    const auto now = std::chrono::steady_clock::now();
    if (count > 1) round_trips.record(now - previous);
    previous = now;
    const bytes echo = link.receive();
    if (echo.size() != given.payload.size() || (over && count > 1)) {
      verify_echo(given, echo);
      return count;
    }
  }
}

template <class Link>
std::uint64_t flood(Link& link, const std::atomic<bool>& over) {
  std::uint64_t count = 0;
  do {
    link.send_payload();
    ++count;
  } while (!over);
  link.send(marker);
  require(std::ranges::equal(link.receive(), std::as_bytes(std::span(&count, 1))),
          "the server counted another number of messages");
  return count;
}

template <class Link>
void measure_messages(const settings& given, Link& link) {
  measure(given, [&](const std::atomic<bool>& over, rdmio::cli::histogram& round_trips) {
    return given.test == "latency" ? ping_pong(given, link, over, round_trips) : flood(link, over);
  });
}

}  // namespace peers
