// The other process of the cases that need one. It echoes, unless the greeting is "deaf".
//   conformance_peer listen URL    prints its address, then serves
//   conformance_peer connect URL   does as the server's reply says

#include <sys/prctl.h>

#include <rdmio/rdmio.hpp>

#include <csignal>
#include <iostream>
#include <string_view>

namespace {

rdmio::task<> answer(rdmio::connection peer) {
  if (peer.greeting() == "deaf") co_await peer.closed();
  while (auto message = co_await peer.receive()) {
    if (!co_await peer.send(std::move(*message))) break;
  }
  co_await peer.close();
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
