#include "cli/client.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/url.hpp"

namespace rdmio::cli {

using namespace detail;

namespace {

/// The finishing step of SplitMix64: every bit of the input moves every bit of the output.
std::uint64_t scramble(std::uint64_t value) noexcept {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

}  // namespace

bool is_qpid(std::string_view url) {
  const auto parsed = parse_url(url);
  return parsed && parsed->scheme == url_scheme::qpid;
}

task<result<connection>> connect_for(loop& owner, std::string_view url, std::string_view greeting,
                                     std::size_t size) {
  connect_options options{.greeting = greeting};
  options.connection.max_message_size = std::max(options.connection.max_message_size, size);
  // Such a server rejects a client that asks for more than it has. A marker takes two bytes.
  if (is_qpid(url)) options.connection.max_message_size = std::max<std::size_t>(size, 2);
  auto peer = co_await connect(owner, url, options);
  if (!peer || size <= peer->max_message_size()) co_return peer;

  const std::size_t limit = peer->max_message_size();
  (void)co_await peer->close();
  co_return failure(errc::too_large,
                    fmt::format("cannot send {}: the connection's limit is {} (raise it at the "
                                "server with `?max_message_size={}` in its URL)",
                                format_size(size), format_size(limit), size));
}

std::string describe(const transport_info& path) {
  std::string details = path.device;
  if (path.encrypted) details += details.empty() ? "encrypted" : ", encrypted";
  return details.empty() ? std::string(path.name()) : fmt::format("{} ({})", path.name(), details);
}

void fill_varied(std::span<std::byte> bytes, std::uint64_t number) noexcept {
  if (bytes.empty()) return;
  std::uint64_t counter = scramble(number + 1);
  std::size_t offset = 0;
  for (; bytes.size() - offset > sizeof counter; offset += sizeof counter) {
    const std::uint64_t word = scramble(counter++);
    std::memcpy(&bytes[offset], &word, sizeof word);
  }
  const std::uint64_t last = scramble(counter);
  std::memcpy(&bytes[offset], &last, bytes.size() - offset);
  // So that even one-byte messages never equal their neighbours by chance.
  bytes[0] = static_cast<std::byte>(number);
}

result<void> verify_echo(std::span<const std::byte> sent, std::span<const std::byte> reply) {
  if (sent.size() == reply.size() &&
      (sent.empty() || std::memcmp(sent.data(), reply.data(), sent.size()) == 0)) {
    return {};
  }
  const auto [expected, found] = std::ranges::mismatch(sent, reply);
  const std::string difference =
      sent.size() != reply.size()
          ? fmt::format("it has {} bytes instead of {}", reply.size(), sent.size())
          : fmt::format("{:#04x} instead of {:#04x}", static_cast<unsigned>(*found),
                        static_cast<unsigned>(*expected));
  return failure(errc::protocol, fmt::format("the reply is wrong at offset {}: {}",
                                             expected - sent.begin(), difference));
}

error explain_silence(const error& cause, duration timeout) {
  if (cause != errc::timed_out) return cause;
  return {errc::timed_out,
          fmt::format("no reply within {} (is it `rdmio serve`? If it is slow, raise --timeout)",
                      format_duration(timeout))};
}

}  // namespace rdmio::cli
