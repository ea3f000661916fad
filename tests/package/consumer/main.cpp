#include <rdmio/rdmio.hpp>

#include <iostream>

rdmio::task<> say_hello(rdmio::loop& loop, std::string url) {
  auto peer = (co_await rdmio::connect(loop, url)).value();
  (co_await peer.send("hello from the installed package")).value();
  (co_await peer.close()).value();
}

int main() {
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, "tcp://127.0.0.1:0").value();
  loop.spawn(say_hello(loop, listener.address()));
  auto peer = loop.run(listener.accept()).value();
  std::cout << loop.run(peer.receive()).value().text() << '\n';
  loop.run(peer.close()).value();
  loop.run();
}
