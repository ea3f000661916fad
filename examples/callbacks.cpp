// A question and its answer without coroutines: any operation takes a callback with `.then`.
//   callbacks rdma://192.0.2.7:0      (an address of this host)

#include <rdmio/rdmio.hpp>

#include <iostream>

// `value()` throws on failure, and `loop.run()` passes on what a callback throws.
void check(const rdmio::result<>& outcome) { outcome.value(); }

void answer(rdmio::connection& client) {
  client.receive().then([&client](rdmio::result<rdmio::message> question) {
    std::cout << "server got: " << question.value().text() << '\n';
    // Operations go out in the order in which they start, so these need no nesting.
    client.send("pong").then(check);
    client.close().then(check);
  });
}

void ask(rdmio::connection& server) {
  server.send("ping").then(check);
  server.receive().then([&server](rdmio::result<rdmio::message> reply) {
    std::cout << "client got: " << reply.value().text() << '\n';
    server.close().then(check);
  });
}

int main(int argc, char** argv) try {
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:0").value();
  const std::string address = listener.address();

  rdmio::connection accepted;
  listener.accept().then([&](rdmio::result<rdmio::connection> peer) {
    accepted = std::move(peer).value();
    answer(accepted);
  });

  rdmio::connection connected;
  rdmio::connect(loop, address).then([&](rdmio::result<rdmio::connection> peer) {
    connected = std::move(peer).value();
    ask(connected);
  });

  loop.run();  // until no callback is left
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
