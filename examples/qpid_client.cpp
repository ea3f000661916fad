// Pipelines 200-byte messages to an echo server on Apache Qpid's RDMA wire, and checks the echoes.
//   rdmio serve qpid://0.0.0.0:20079
//   qpid_client qpid://broker-3:20079

#include <rdmio/rdmio.hpp>

#include <iostream>
#include <string>

using namespace std::chrono_literals;

constexpr int count = 1000;

std::string numbered(int number) {
  std::string text = std::to_string(number);
  text.resize(200, '.');
  return text;
}

int report(const rdmio::error& failure) {
  std::cerr << failure.message() << '\n';
  return 1;
}

rdmio::task<> send_all(rdmio::connection& peer) {
  for (int number = 0; number < count; ++number) {
    if (!co_await peer.send(numbered(number))) break;
  }
}

rdmio::task<int> check_echoes(rdmio::connection& peer) {
  for (int number = 0; number < count; ++number) {
    auto echo = co_await peer.receive().timeout(10s);
    if (echo && echo->text() == numbered(number)) continue;
    peer.abort();
    co_return report(echo ? rdmio::error(rdmio::errc::protocol, "a wrong echo") : echo.error());
  }
  std::cout << count << " echoes from " << peer.peer_address() << '\n';
  co_return 0;
}

rdmio::task<int> ask(rdmio::loop& loop, const char* url) {
  // The client names the largest message, and each end posts 64 receives of that size.
  auto peer = co_await rdmio::connect(loop, url, {.connection = {.max_message_size = 200}});
  if (!peer) co_return report(peer.error());

  rdmio::task_group sending(loop);
  sending.spawn(send_all(*peer));
  const int status = co_await check_echoes(*peer);
  co_await sending.join();
  if (status != 0) co_return status;
  auto closed = co_await peer->close();
  co_return closed ? 0 : report(closed.error());
}

int main(int argc, char** argv) {
  rdmio::loop loop;
  return loop.run(ask(loop, argc > 1 ? argv[1] : "qpid://localhost:20079"));
}
