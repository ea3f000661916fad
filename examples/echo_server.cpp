// Sends every message back.
//   echo_server rdma://0.0.0.0:7471

#include <rdmio/rdmio.hpp>

#include <iostream>

rdmio::task<> echo(rdmio::connection peer) {
  while (auto message = co_await peer.receive()) {
    if (!co_await peer.send(message->bytes())) break;
  }
  (void)co_await peer.close();
}

rdmio::task<> serve(rdmio::loop& loop, const char* url) {
  auto listener = rdmio::listen(loop, url).value();
  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  while (auto peer = co_await listener.accept()) loop.spawn(echo(std::move(*peer)));
}

int main(int argc, char** argv) try {
  rdmio::loop loop;
  loop.run(serve(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:7471"));
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
