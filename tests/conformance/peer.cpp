// The other process of the cases that need one. It echoes, unless the greeting is "deaf". If that
// is "window", it first exposes 1 MiB of zeros, and if it is "writer", it writes to the window that
// it is sent, for ever. If it is "fork", it first forks a child that outlives it.
//   conformance_peer listen URL    prints its address, then serves
//   conformance_peer connect URL   does as the server's reply says

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <rdmio/rdmio.hpp>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <string_view>
#include <vector>

namespace {

constexpr std::size_t window_size = std::size_t{1} << 20;

rdmio::task<> keep_writing(rdmio::connection& peer) {
  const auto said = co_await peer.receive();
  const auto there = rdmio::remote_window::decode(said.value().bytes()).value();
  std::string bytes(there.size(), 'a');
  while (co_await peer.write_then_send(bytes, there, 0, "written"))
    std::ranges::fill(bytes, bytes.front() == 'a' ? 'b' : 'a');
  (void)co_await peer.close();
}

/// The child ends when nobody reads the output any more.
void fork_idle_child() {
  if (::fork() != 0) return;
  std::cout << "the child runs\n" << std::flush;
  pollfd output{.fd = STDOUT_FILENO, .events = 0, .revents = 0};
  ::_exit(::poll(&output, 1, -1));
}

rdmio::task<> answer(rdmio::connection peer) {
  if (peer.greeting() == "fork") fork_idle_child();
  std::vector<std::byte> owned(peer.greeting() == "window" ? window_size : 0);
  rdmio::window offered;
  if (!owned.empty()) {
    offered =
        (co_await peer.expose(owned, rdmio::rights::read_write | rdmio::rights::atomic)).value();
    const auto name = offered.remote().encode();
    (void)co_await peer.send(name);
  }
  if (peer.greeting() == "writer") co_await keep_writing(peer);
  if (peer.greeting() == "deaf") (void)co_await peer.closed();
  while (auto message = co_await peer.receive()) {
    if (!co_await peer.send(std::move(*message))) break;
  }
  (void)co_await peer.close();
}

rdmio::task<> serve(rdmio::loop& loop, std::string_view url) {
  auto listener = rdmio::listen(loop, url).value();
  std::cout << listener.address() << '\n' << std::flush;
  while (auto peer = co_await listener.accept()) loop.spawn(answer(std::move(*peer)));
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) return 2;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  rdmio::loop loop;
  if (std::string_view(words[1]) == "listen") {
    loop.run(serve(loop, words[2]));
  } else {
    loop.run(answer(loop.run(rdmio::connect(loop, words[2])).value()));
  }
} catch (const std::exception& thrown) {
  std::cerr << "conformance_peer: " << thrown.what() << '\n';
  return 1;
}
