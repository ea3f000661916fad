// Tests a small client against simulated cards: first on a good link, then on one that is cut.
// It needs no RDMA device, and its seconds of waiting take no real time.
#include <rdmio/rdmio.hpp>
#include <rdmio/sim.hpp>

#include <chrono>
#include <iostream>
#include <string>

namespace {

using namespace std::chrono_literals;

// The code under test knows nothing of the simulator.
rdmio::task<rdmio::result<std::string>> ask(rdmio::connection& server, std::string question) {
  const auto sent = co_await server.send(question);
  if (!sent) co_return std::unexpected(sent.error());
  const auto reply = co_await server.receive();
  if (!reply) co_return std::unexpected(reply.error());
  co_return std::string(reply->text());
}

rdmio::task<> echo_to_one_client(rdmio::listener& listener) {
  auto client = co_await listener.accept();
  if (!client) co_return;
  while (auto message = co_await client->receive())
    (void)co_await client->send(std::move(*message));
}

bool notices_a_cut_link(const rdmio::sim::profile& card, std::uint64_t seed) {
  rdmio::sim::fabric fabric(card, seed);  // first, because it must outlive the loop
  rdmio::loop loop({.clock = &fabric.clock(), .worker_threads = 0});

  auto listener = rdmio::listen(loop, "rdma://192.0.2.1:7471").value();
  loop.spawn(echo_to_one_client(listener));
  auto server = loop.run(rdmio::connect(loop, listener.address())).value();
  if (loop.run(ask(server, "hello")) != "hello") return false;

  fabric.cut_link("sim0");
  const auto cut_at = loop.now();
  const auto reply = loop.run(ask(server, "still there?"));
  if (reply) return false;
  const auto waited = loop.now() - cut_at;
  std::cout << "after " << waited / 1ms << " simulated ms: " << reply.error().message() << '\n';
  return reply.error() == rdmio::errc::peer_lost && waited <= 10s;
}

}  // namespace

int main() {
  using rdmio::sim::profile;
  for (const profile& card : {profile::connectx(), profile::iwarp(), profile::minimal()}) {
    if (!notices_a_cut_link(card, /*seed=*/1)) return 1;
  }
}
