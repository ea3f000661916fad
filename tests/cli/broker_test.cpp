#include <rdmio/rdmio.hpp>

#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

/// Each client has a loop of its own, so one that is not run is as good as a stopped process.
struct broker_client {
  broker_client(const std::string& address, std::string_view greeting)
      : peer(await(connect(own_loop, address, {.greeting = greeting})).value()) {
    if (greeting.starts_with("subscribe")) {
      EXPECT_TRUE(await(peer.receive()).value().empty());
    }
  }

  template <operation Operation>
  typename Operation::result_type await(Operation work) {
    return own_loop.run(std::move(work).timeout(patience));
  }

  loop own_loop;
  connection peer;
};

/// Every fourth is large enough for a card to fetch.
std::string article(int number) {
  return std::to_string(number) + std::string(number % 4 == 0 ? mib / 2 : 100, '.');
}

class broker : public on_endpoint {
 protected:
  const process host_{{RDMIO_EXAMPLES "/broker", url()}};
  const std::string address_ = host_.address();
};

TEST_P(broker, serves_the_others_in_full_while_a_subscriber_is_stalled) {
  // The listener deals them out in turn, so the stalled one shares its thread with another.
  broker_client stalled(address_, "subscribe news");
  broker_client first(address_, "subscribe news"), second(address_, "subscribe news"),
      third(address_, "subscribe news");
  broker_client elsewhere(address_, "subscribe sport");
  broker_client publisher(address_, "publish news");

  // 20 MiB, which is more than the stalled one's window and its backlog together.
  constexpr int count = 160;
  for (int number = 0; number < count; ++number) {
    publisher.await(publisher.peer.send(article(number))).value();
    publisher.await(publisher.peer.flush()).value();
    for (broker_client* const reader : {&first, &second, &third})
      ASSERT_TRUE(reader->await(reader->peer.receive()).value().text() == article(number));
  }

  int delivered = 0;
  auto got = stalled.await(stalled.peer.receive());
  for (; got; got = stalled.await(stalled.peer.receive()))
    ASSERT_TRUE(got->text() == article(delivered++));
  EXPECT_TRUE(got.error() == errc::peer_lost) << got.error();
  EXPECT_LT(delivered, count / 2);
  EXPECT_EQ(
      elsewhere.await(elsewhere.peer.receive().timeout(std::chrono::milliseconds(10))).error(),
      errc::timed_out);
}

TEST_P(broker, passes_a_burst_on_in_order_from_its_own_publisher) {
  broker_client reader(address_, "subscribe numbers");
  EXPECT_TRUE(succeeded(
      run(shell(R"(seq 1000 | "$1" "$2" publish numbers)", {RDMIO_EXAMPLES "/broker", address_}))));
  for (int number = 1; number <= 1000; ++number)
    ASSERT_EQ(reader.await(reader.peer.receive()).value().text(), std::to_string(number));
}

TEST_P(broker, prints_what_a_publisher_says_escaped) {
  const process reader({RDMIO_EXAMPLES "/broker", address_, "subscribe", "news"});
  wait_until("the subscription", [&] { return reader.err().contains("subscribed"); });
  broker_client publisher(address_, "publish news");
  publisher.await(publisher.peer.send("\x1b[2J")).value();
  publisher.await(publisher.peer.flush()).value();
  wait_until("the article", [&] { return reader.out().ends_with("\n"); });
  EXPECT_EQ(reader.out(), "\\x1b[2J\n");
}

INSTANTIATE_ON_ENDPOINTS(broker);

}  // namespace
}  // namespace rdmio::test
