// Uses rdmio::verbs alone: connects to itself through an RDMA device and sends one message.
//
//   verbs_loopback ADDRESS     an IPv4 address of this host that an RDMA device serves

#include <arpa/inet.h>
#include <poll.h>
#include <rdmio/verbs.hpp>

#include <array>
#include <iostream>
#include <stdexcept>

namespace verbs = rdmio::verbs;
using namespace std::chrono_literals;

namespace {

void check(const rdmio::result<>& outcome) {
  if (!outcome) throw std::runtime_error(outcome.error().message());
}

void wait_until_readable(int fd) {
  pollfd entry{.fd = fd, .events = POLLIN, .revents = 0};
  if (poll(&entry, 1, 30'000) != 1) throw std::runtime_error("nothing happened for 30 s");
}

verbs::cm_event expect(const verbs::cm_channel& channel, rdma_cm_event_type type) {
  for (;; wait_until_readable(channel.fd())) {
    auto event = channel.next_event().value();
    if (!event) continue;
    if (event->type != type) throw std::runtime_error(std::string(verbs::name_of(event->type)));
    return std::move(*event);
  }
}

// The device and the domain are not stored: the objects made from them keep them alive.
struct endpoint {
  explicit endpoint(const verbs::cm_id& id) {
    const auto device = verbs::device::borrow(id).value();
    const auto domain = verbs::protection_domain::create(device).value();
    wakeups = verbs::completion_channel::create(device).value();
    completions = verbs::completion_queue::create(device, {.channel = &wakeups}).value();
    const auto bytes = std::as_bytes(std::span(buffer));
    region = verbs::memory_region::create(domain, bytes, IBV_ACCESS_LOCAL_WRITE).value();
    pair = verbs::queue_pair::create(id, domain, {.send_completions = &completions}).value();
  }

  ibv_wc next_completion() const {
    ibv_wc completion{};
    // Arm before polling, or a completion between the two would wake nobody.
    check(completions.arm());
    while (completions.poll({&completion, 1}).value() == 0) {
      wait_until_readable(wakeups.fd());
      if (wakeups.next_event().value()) check(completions.arm());
    }
    if (completion.status == IBV_WC_SUCCESS) return completion;
    throw std::runtime_error(std::string(verbs::name_of(completion.status)));
  }

  std::array<char, 64> buffer{};
  verbs::completion_channel wakeups;
  verbs::completion_queue completions;
  verbs::memory_region region;
  verbs::queue_pair pair;
};

void exchange(const sockaddr_in& address) {
  const auto server_events = verbs::cm_channel::create().value();
  const auto listener = verbs::cm_id::create(server_events).value();
  check(listener.bind(reinterpret_cast<const sockaddr*>(&address)));
  check(listener.listen(1));
  const sockaddr_storage bound = listener.local_address();

  const auto client_events = verbs::cm_channel::create().value();
  const auto client_id = verbs::cm_id::create(client_events).value();
  check(client_id.resolve_address(reinterpret_cast<const sockaddr*>(&bound), 10s));
  expect(client_events, RDMA_CM_EVENT_ADDR_RESOLVED);
  check(client_id.resolve_route(10s));
  expect(client_events, RDMA_CM_EVENT_ROUTE_RESOLVED);
  endpoint client(client_id);
  check(client_id.connect());

  const auto server_id = expect(server_events, RDMA_CM_EVENT_CONNECT_REQUEST).new_id;
  endpoint server(server_id);
  check(server.pair.receive(0, server.region.slice(0, 64)));
  check(server_id.accept());
  expect(client_events, RDMA_CM_EVENT_ESTABLISHED);
  expect(server_events, RDMA_CM_EVENT_ESTABLISHED);

  constexpr std::string_view greeting = "hello over RDMA";
  greeting.copy(client.buffer.data(), greeting.size());
  check(client.pair.send(0, client.region.slice(0, greeting.size())));
  client.next_completion();
  const std::string_view received(server.buffer.data(), server.next_completion().byte_len);
  if (received != greeting) throw std::runtime_error("the message changed on its way");
  std::cout << "received: " << received << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  if (argc != 2 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1) {
    std::cerr << "usage: verbs_loopback IPV4_ADDRESS\n";
    return 2;
  }
  exchange(address);
} catch (const std::exception& failure) {
  std::cerr << "verbs_loopback: " << failure.what() << '\n';
  return 1;
}
