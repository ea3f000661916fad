// Drives rdmio from a program's own event loop, here plain poll(2), with poll, arm and fd.
//   embedding rdma://storage-7:7471      (where echo_server or `rdmio serve` listens)

#include <poll.h>
#include <rdmio/rdmio.hpp>

#include <iostream>

rdmio::task<> greet(rdmio::loop& loop, const char* url) {
  auto peer = (co_await rdmio::connect(loop, url)).value();
  (co_await peer.send("hello from another event loop")).value();
  const auto reply = (co_await peer.receive()).value();
  std::cout << reply.text() << '\n';
  (co_await peer.close()).value();
}

int main(int argc, char** argv) try {
  rdmio::loop loop;
  rdmio::task_group work(loop);
  work.spawn(greet(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:7471"));

  while (work.size() > 0) {
    // Your own descriptors go beside this one. It wakes for rdmio's timers too.
    pollfd watched{.fd = loop.fd(), .events = POLLIN, .revents = 0};
    const bool may_sleep = loop.arm();
    ::poll(&watched, 1, may_sleep ? -1 : 0);
    loop.poll();
  }
  loop.run(work.join());  // passes on what the task threw
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
