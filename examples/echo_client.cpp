// Sends one message to echo_server or `rdmio serve`, and prints the reply.
//   echo_client rdma://storage-7:7471

#include <rdmio/rdmio.hpp>

#include <iostream>

using namespace std::chrono_literals;

int report(const rdmio::error& failure) {
  std::cerr << failure.message() << '\n';
  return 1;
}

rdmio::task<int> ask(rdmio::loop& loop, const char* url) {
  auto peer = co_await rdmio::connect(loop, url);
  if (!peer) co_return report(peer.error());

  auto sent = co_await peer->send("hello");
  if (!sent) co_return report(sent.error());

  auto reply = co_await peer->receive().timeout(10s);
  if (!reply) co_return report(reply.error());
  std::cout << reply->text() << " over " << peer->transport().name() << '\n';

  auto closed = co_await peer->close();
  co_return closed ? 0 : report(closed.error());
}

int main(int argc, char** argv) {
  rdmio::loop loop;
  return loop.run(ask(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:7471"));
}
