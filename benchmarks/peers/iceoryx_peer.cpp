// Messages through an iceoryx publisher and a polled subscriber each way. It needs iox-roudi.
//
// The receiver copies each message out, as rdmio's does. In the style "copy" the sender copies it
// in, as from ordinary memory. In "in-place" it fills each chunk only once, as an rdmio buffer is.
#include <cstring>
#include <filesystem>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>
#include <thread>

#include "messages.hpp"

namespace peers {
namespace {

iox::capro::IdString_t name_of(const settings& given, const std::string& end) {
  return {iox::cxx::TruncateToCapacity,
          std::filesystem::path(given.address).filename().string() + "-" + end};
}

iox::capro::ServiceDescription topic_from(const settings& given, const std::string& end) {
  return {"compare", name_of(given, end), "messages"};
}

class link {
 public:
  // By default a full queue would lose messages. A short one keeps large chunks in the cache.
  link(const settings& given, const std::string& here, const std::string& there)
      : given_(given),
        in_place_(given.style == "in-place"),
        publisher_(
            topic_from(given, here),
            {.subscriberTooSlowPolicy = iox::popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER}),
        subscriber_(topic_from(given, there),
                    {.queueCapacity = given.is_large() ? 2 : iox::MAX_SUBSCRIBER_QUEUE_CAPACITY,
                     .queueFullPolicy = iox::popo::QueueFullPolicy::BLOCK_PRODUCER}),
        room_(std::max(given.payload.size(), sizeof(std::uint64_t))) {}

  void wait_for_other_end() {
    while (!publisher_.hasSubscribers() ||
           subscriber_.getSubscriptionState() != iox::SubscribeState::SUBSCRIBED) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void send_payload() {
    if (!in_place_) return send(given_.payload);
    void* const chunk = loan(given_.payload.size());
    if (std::ranges::count(filled_, chunk) == 0) {
      std::memcpy(chunk, given_.payload.data(), given_.payload.size());
      filled_.push_back(chunk);
    }
    publisher_.publish(chunk);
  }

  void send(bytes message) {
    void* const chunk = loan(message.size());
    std::memcpy(chunk, message.data(), message.size());
    filled_.clear();
    publisher_.publish(chunk);
  }

  void echo() { send(received_); }

  bytes receive() {
    for (;;) {
      const auto taken = subscriber_.take();
      if (taken.has_error()) continue;
      const void* const chunk = taken.value();
      const std::size_t size = iox::mepoo::ChunkHeader::fromUserPayload(chunk)->userPayloadSize();
      require(size <= room_.size(), "a message is too large");
      std::memcpy(room_.data(), chunk, size);
      subscriber_.release(chunk);
      return received_ = bytes(room_).first(size);
    }
  }

 private:
  void* loan(std::size_t size) {
    const auto lent = publisher_.loan(static_cast<std::uint32_t>(size));
    require(!lent.has_error(), "iox-roudi has no free chunk of that size");
    return lent.value();
  }

  const settings& given_;
  bool in_place_;
  iox::popo::UntypedPublisher publisher_;
  iox::popo::UntypedSubscriber subscriber_;
  std::vector<std::byte> room_;
  bytes received_;
  std::vector<void*> filled_;
};

}  // namespace

const std::vector<std::string> tests{"latency", "rate"};
const std::vector<std::string> styles{"copy", "in-place"};

void serve(const settings& given) {
  iox::runtime::PoshRuntime::initRuntime(name_of(given, "server"));
  link client(given, "server", "client");
  answer_messages(given, client);
}

void run(const settings& given) {
  iox::runtime::PoshRuntime::initRuntime(name_of(given, "client"));
  link server(given, "client", "server");
  server.wait_for_other_end();
  measure_messages(given, server);
}

}  // namespace peers
