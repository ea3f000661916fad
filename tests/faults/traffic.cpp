#include "faults/traffic.hpp"

#include <rdmio/when_all.hpp>

#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

constexpr std::size_t largest_echo = std::size_t{1} << 20;

std::string checksum(std::string_view bytes) {
  return std::to_string(std::hash<std::string_view>()(bytes));
}

bool is_reply(std::string_view reply, std::size_t size, std::size_t seed) {
  return size <= largest_echo ? is_pattern(reply, size, seed)
                              : reply == checksum(pattern(size, seed));
}

task<result<void>> send_all(connection& peer, const std::vector<std::size_t>& sizes) {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::string bytes = pattern(sizes[i], i);
    const auto sent = co_await peer.send(bytes);
    if (!sent) co_return sent;
  }
  co_return result<void>();
}

task<result<void>> check_all(connection& peer, const std::vector<std::size_t>& sizes) {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto reply = co_await peer.receive();
    if (!reply) co_return std::unexpected(reply.error());
    if (is_reply(reply->text(), sizes[i], i)) continue;
    peer.abort();
    co_return std::unexpected(error(errc::protocol, "reply " + std::to_string(i) + " is damaged"));
  }
  co_return result<void>();
}

}  // namespace

task<error> echo(connection& peer) {
  for (;;) {
    const auto received = co_await peer.receive();
    if (!received) co_return received.error();
    const std::string sum = received->size() > largest_echo ? checksum(received->text()) : "";
    const std::string_view reply = sum.empty() ? received->text() : sum;
    const auto sent = co_await peer.send(reply);
    if (!sent) co_return sent.error();
  }
}

task<result<void>> exchange(connection& peer, std::vector<std::size_t> sizes) {
  const auto outcomes = co_await when_all(check_all(peer, sizes), send_all(peer, sizes));
  co_return std::get<0>(outcomes) ? std::get<1>(outcomes) : std::get<0>(outcomes);
}

}  // namespace rdmio::test
