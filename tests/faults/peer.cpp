// The other process of the fault tests.
//
//   fault_peer [--locked BYTES] serve URL...           echoes, and says how each connection ended
//   fault_peer [--locked BYTES] visit URL COUNT SIZE   holds COUNT connections, uses each, and then
//                                                      echoes SIZE bytes on the first
//
// With --locked it runs as an unprivileged user with that limit on locked memory.

#include <sys/resource.h>
#include <unistd.h>

#include <rdmio/rdmio.hpp>

#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "faults/traffic.hpp"

namespace rdmio::test {
namespace {

void say(const std::string& line) {
  std::puts(line.c_str());
  static_cast<void>(std::fflush(stdout));
}

void say(const std::string& subject, const result<void>& outcome) {
  if (outcome) return say(subject + " 0");
  say(subject + " " + std::to_string(outcome.error().code().value()) + " " +
      outcome.error().message());
}

bool become_unprivileged(rlim_t locked_bytes) {
  constexpr uid_t nobody = 65'534;
  const rlimit limit{locked_bytes, locked_bytes};
  return ::setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && ::setuid(nobody) == 0;
}

task<> serve_one(connection peer) {
  const error ending = co_await echo(peer);
  if (!peer.greeting().empty()) say(std::string(peer.greeting()), std::unexpected(ending));
  (void)co_await peer.close();
}

task<> serve(loop& owner, listener source) {
  while (auto peer = co_await source.accept()) owner.spawn(serve_one(std::move(*peer)));
}

task<result<void>> visit(loop& owner, std::string url, std::size_t count, std::size_t size) {
  const std::vector<std::size_t> some_sizes{1, 3000, 20'000};
  std::vector<connection> held;
  result<void> outcome;
  while (outcome && held.size() < count) {
    auto made = co_await connect(owner, url);
    if (!made) {
      outcome = std::unexpected(made.error());
      break;
    }
    held.push_back(std::move(*made));
    outcome = co_await exchange(held.back(), some_sizes);
  }
  say("connected " + std::to_string(held.size()));
  if (held.empty()) co_return outcome;
  // Also after a failure, which must not harm the connections that exist.
  const std::vector last_size(1, size);
  const auto echoed = co_await exchange(held.front(), last_size);
  say("echoed", echoed);
  co_return outcome;
}

int run(std::span<char*> words) {
  if (words.size() > 2 && words[0] == std::string_view("--locked")) {
    if (!become_unprivileged(std::stoul(words[1]))) return 1;
    words = words.subspan(2);
  }
  loop owner({.wait = wait_mode::sleep});
  if (words.size() == 4 && words[0] == std::string_view("visit")) {
    say("visited", owner.run(visit(owner, words[1], std::stoul(words[2]), std::stoul(words[3]))));
    return 0;
  }
  if (words.empty() || words[0] != std::string_view("serve")) return 2;
  for (const char* url : words.subspan(1)) owner.spawn(serve(owner, listen(owner, url).value()));
  say("serving " + std::to_string(::getpid()));
  owner.run();
  return 0;
}

}  // namespace
}  // namespace rdmio::test

int main(int count, char** words) {
  try {
    return rdmio::test::run(std::span(words, static_cast<std::size_t>(count)).subspan(1));
  } catch (const std::exception& thrown) {
    std::puts(thrown.what());
    return 1;
  }
}
