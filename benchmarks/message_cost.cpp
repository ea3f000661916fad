// Moves 64-byte messages over a simulated card, for callgrind to count. See `scripts/compare cost`.
// Both ends are on one spinning loop and one device, so a message is counted from its `send` to the
// return of its `receive`.
#include <rdmio/rdmio.hpp>
#include <rdmio/sim.hpp>

#include <array>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "meter.hpp"

namespace {

constexpr std::size_t message_size = 64;
using payload = std::array<std::byte, message_size>;

[[noreturn]] void lost_a_message() { throw std::runtime_error("a message was lost"); }

/// Does `count` rounds of a send, a receive, or both in that order.
template <bool Into, bool Sends, bool Receives>
rdmio::task<> exchange(rdmio::connection& peer, int count) {
  const payload outgoing{};
  payload incoming{};
  for (int round = 0; round < count; ++round) {
    if constexpr (Sends) {
      const auto sent = co_await peer.send(std::span<const std::byte>(outgoing));
      if (!sent) lost_a_message();
    }
    if constexpr (Receives && Into) {
      const auto size = co_await peer.receive_into(incoming);
      if (!size || *size != message_size) lost_a_message();
    } else if constexpr (Receives) {
      const auto message = co_await peer.receive();
      if (!message || message->size() != message_size) lost_a_message();
    }
  }
}

template <bool Into>
rdmio::task<> answer(rdmio::connection& peer, int count) {
  co_await exchange<Into, false, true>(peer, 1);
  co_await exchange<Into, true, true>(peer, count - 1);
  co_await exchange<Into, true, false>(peer, 1);
}

/// Each message is the answer to the one before.
template <bool Into>
rdmio::task<> lone(rdmio::connection& client, rdmio::connection& server, int messages) {
  std::ignore = co_await rdmio::when_all(answer<Into>(server, messages / 2),
                                         exchange<Into, true, true>(client, messages / 2));
}

/// One way, without pause.
template <bool Into>
rdmio::task<> burst(rdmio::connection& client, rdmio::connection& server, int messages) {
  std::ignore = co_await rdmio::when_all(exchange<Into, false, true>(server, messages),
                                         exchange<Into, true, false>(client, messages));
}

/// Messages of 16 MiB between buffers.
rdmio::task<> striped(rdmio::connection& client, rdmio::connection& server, int messages) {
  const rdmio::buffer from = client.allocate_for_overwrite(16 << 20).value();
  rdmio::buffer to = server.allocate_for_overwrite(from.size()).value();
  for (int round = 0; round < messages; ++round) {
    const auto [size, sent] = co_await rdmio::when_all(server.receive_into(to), client.send(from));
    if (!sent || !size) lost_a_message();
  }
}

struct work {
  std::string_view name;
  int messages;
  rdmio::task<> (*run)(rdmio::connection& client, rdmio::connection& server, int messages);
  int rails = 1;
};

constexpr std::array works{
    work{"lone", 2048, lone<false>},    work{"lone-into", 2048, lone<true>},
    work{"burst", 65536, burst<false>}, work{"burst-into", 65536, burst<true>},
    work{"striped", 16, striped, 8},
};

void measure(const work& chosen) {
  rdmio::sim::fabric_options cards{.devices = {}};
  for (int i = 0; i < chosen.rails; ++i)
    cards.devices.push_back({"sim" + std::to_string(i), "192.0.2." + std::to_string(i + 1)});
  rdmio::sim::fabric fabric(cards);
  const meter::attachment metered(fabric);
  rdmio::loop loop({.wait = rdmio::wait_mode::spin, .worker_threads = 0});
  // The host does not have the cards' addresses, which only verbs:// does without.
  auto listener =
      rdmio::listen(loop, chosen.rails > 1 ? "verbs://127.0.0.1:0" : "rdma://192.0.2.1:7471")
          .value();
  auto client = loop.run(rdmio::connect(loop, listener.address())).value();
  auto server = loop.run(listener.accept()).value();
  // Lets the queues and pools grow to what this work needs, and every rail register the buffers.
  for (int round = 0; round < chosen.rails; ++round)
    loop.run(chosen.run(client, server, chosen.messages));
  if (std::cmp_not_equal(client.stats().rails, chosen.rails))
    throw std::runtime_error("a rail has not opened");

  const rdmio::sim::work_counts before = fabric.work();
  meter::start();
  loop.run(chosen.run(client, server, chosen.messages));
  const meter::reading seen = meter::stop();
  const rdmio::sim::work_counts after = fabric.work();
  if (seen.polls == 0) throw std::runtime_error("the meter is not on the device that was used");

  std::cout << "messages " << chosen.messages << "\nwork_requests "
            << after.work_requests - before.work_requests << "\ninlined "
            << after.inlined - before.inlined << "\nsignalled "
            << after.signalled - before.signalled << "\npolls " << seen.polls << "\nempty_polls "
            << seen.empty_polls << "\nallocations " << seen.allocations << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  for (const work& known : works) {
    if (argc != 2 || known.name != argv[1]) continue;
    measure(known);
    return 0;
  }
  std::cerr << "Usage: message_cost lone|lone-into|burst|burst-into|striped\n";
  return 2;
} catch (const std::exception& thrown) {
  std::cerr << "message_cost: " << thrown.what() << '\n';
  return 1;
}
