// A byte stream, as with a TCP socket: write in pieces, half-close, and read the answer.
//   stream rdma://192.0.2.7:0      (an address of this host)

#include <rdmio/rdmio.hpp>

#include <array>
#include <iostream>

// `value()` throws on failure, and `loop.run` passes that on.

rdmio::task<std::string> read_to_end(rdmio::stream& peer) {
  std::string text;
  std::array<char, 4096> piece{};
  for (;;) {
    const auto size = co_await peer.read_some(std::as_writable_bytes(std::span(piece)));
    // Only a peer that finished in good order gives this; a lost one gives another error.
    if (!size && size.error() == rdmio::errc::end_of_stream) co_return text;
    text.append(piece.data(), size.value());
  }
}

rdmio::task<> count_bytes(rdmio::connection accepted) {
  rdmio::stream peer(std::move(accepted));
  const std::string text = co_await read_to_end(peer);
  const std::string count = std::to_string(text.size());
  (co_await peer.write("the server read ", count, " bytes")).value();
  (co_await peer.close()).value();
}

rdmio::task<> upload(rdmio::loop& loop, std::string url) {
  rdmio::stream peer((co_await rdmio::connect(loop, url)).value());
  for (int line = 0; line < 1000; ++line) (co_await peer.write("one line\n")).value();
  (co_await peer.shutdown()).value();
  const std::string answer = co_await read_to_end(peer);
  std::cout << answer << '\n';
  (co_await peer.close()).value();
}

int main(int argc, char** argv) try {
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:0").value();
  loop.spawn(upload(loop, listener.address()));
  loop.spawn(count_bytes(loop.run(listener.accept()).value()));
  loop.run();  // until both tasks have finished
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
