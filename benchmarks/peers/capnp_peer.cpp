// Echo calls on one Cap'n Proto connection, with one thread at each end.
#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>

#include "echo.capnp.h"
#include "harness.hpp"

namespace peers {
namespace {

/// Enough that a message with this many bytes of payload has one segment.
capnp::MessageSize room_for(std::size_t size) { return {size / sizeof(capnp::word) + 4, 0}; }

kj::Own<kj::NetworkAddress> address_of(const settings& given, kj::AsyncIoContext& io) {
  const std::string address = (given.is_local() ? "unix:" : "") + given.address;
  return io.provider->getNetwork().parseAddress(address.c_str()).wait(io.waitScope);
}

void finish(const settings& given, kj::Promise<void> work, kj::WaitScope& scope) {
  while (given.style == "spin" && !work.poll(scope)) {
  }
  work.wait(scope);
}

// NOLINTNEXTLINE(cppcoreguidelines-virtual-class-destructor): kj::Own knows the whole type
class echo_server final : public schema::Echo::Server {
  // The reply needs a copy, since the request may be freed before the reply has been written.
  kj::Promise<void> call(CallContext context) override {
    const auto payload = context.getParams().getPayload();
    context.getResults(room_for(payload.size())).setPayload(payload);
    return kj::READY_NOW;
  }
};

struct caller {
  const settings& given;
  schema::Echo::Client& server;
  const std::atomic<bool>& over;
  std::uint64_t count = 0;

  kj::Promise<void> call_in_a_row() {
    const capnp::Data::Reader payload(reinterpret_cast<const kj::byte*>(given.payload.data()),
                                      given.payload.size());
    auto request = server.callRequest(room_for(given.is_large() ? 0 : payload.size()));
    if (given.is_large()) {
      const auto orphanage = capnp::Orphanage::getForMessageContaining(
          static_cast<schema::Echo::CallParams::Builder&>(request));
      request.adoptPayload(orphanage.referenceExternalData(payload));
    } else {
      request.setPayload(payload);
    }
    return request.send().then([this](auto&& reply) -> kj::Promise<void> {
      const auto echo = reply.getPayload();
      ++count;
      if (echo.size() == given.payload.size() && !over) return call_in_a_row();
      verify_echo(given, std::as_bytes(std::span(echo.begin(), echo.size())));
      return kj::READY_NOW;
    });
  }
};

}  // namespace

const std::vector<std::string> tests{"rpc"};
const std::vector<std::string> styles{"sleep", "spin"};

void serve(const settings& given) {
  auto io = kj::setupAsyncIo();
  auto listener = address_of(given, io)->listen();
  capnp::TwoPartyServer server(kj::heap<echo_server>());
  announce();
  finish(given, server.listen(*listener), io.waitScope);
}

void run(const settings& given) {
  auto io = kj::setupAsyncIo();
  auto stream = address_of(given, io)->connect().wait(io.waitScope);
  capnp::TwoPartyClient client(*stream);
  auto server = client.bootstrap().castAs<schema::Echo>();
  measure(given, [&](const std::atomic<bool>& over, rdmio::cli::histogram& /*round_trips*/) {
    caller calls{given, server, over};
    auto lanes = kj::heapArrayBuilder<kj::Promise<void>>(given.in_flight);
    while (!lanes.isFull()) lanes.add(calls.call_in_a_row());
    finish(given, kj::joinPromises(lanes.finish()), io.waitScope);
    return calls.count;
  });
}

}  // namespace peers
