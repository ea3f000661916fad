// One listener whose clients are spread over three threads, each with a loop of its own.
//   threads rdma://0.0.0.0:7471
// Each reply names the thread that served it: try it with echo_client.

#include <rdmio/rdmio.hpp>

#include <iostream>
#include <latch>
#include <thread>
#include <vector>

constexpr int thread_count = 3;

rdmio::task<> answer(rdmio::connection peer, int thread) {
  const std::string signature = " from thread " + std::to_string(thread);
  while (auto message = co_await peer.receive()) {
    if (!co_await peer.send(message->bytes(), signature)) break;
  }
  (void)co_await peer.close();
}

rdmio::task<> serve(rdmio::loop& loop, rdmio::listener& listener, int thread) {
  while (auto peer = co_await listener.accept()) loop.spawn(answer(std::move(*peer), thread));
}

int main(int argc, char** argv) try {
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:7471").value();

  std::latch joined(thread_count - 1);
  std::vector<std::jthread> threads;
  for (int number = 1; number < thread_count; ++number) {
    threads.emplace_back([&joined, number, share = listener.share()](std::stop_token stop) {
      rdmio::loop own_loop;
      auto own_listener = rdmio::listen(own_loop, share).value();
      joined.count_down();
      own_loop.run(serve(own_loop, own_listener, number).stop_on(std::move(stop)));
    });
  }
  joined.wait();

  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  loop.run(serve(loop, listener, 0));
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
