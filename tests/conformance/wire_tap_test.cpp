// What a card is given to send on an encrypted connection, and what comes of changing that.

#include "api/connection_access.hpp"
#include "conformance/memory_fixture.hpp"
#include "path/tls/tls_link.hpp"
#include "transport/rdma/pair_link.hpp"

namespace rdmio::test {
namespace {

constexpr std::size_t packet_header_size = 8;

/// Stands between the library and a device's `ibv_post_send` for as long as it lives.
class wire_tap {
 public:
  explicit wire_tap(ibv_context& device)
      : device_(device), original_(std::exchange(device.ops.post_send, post)) {
    active = this;
  }
  wire_tap(const wire_tap&) = delete;
  ~wire_tap() { device_.ops.post_send = original_; }

  /// Gets what is behind the header of each SEND that has more, and may change or shorten it.
  std::function<void(std::string&)> on_payload;
  /// Other requests than SENDs and the one-byte READs of probes.
  int one_sided = 0;

 private:
  static int post(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    for (ibv_send_wr* each = first; each != nullptr; each = each->next) active->look_at(*each);
    return active->original_(pair, first, refused);
  }

  void look_at(ibv_send_wr& request) {
    if (request.opcode != IBV_WR_SEND) {
      one_sided += request.opcode == IBV_WR_RDMA_READ && request.sg_list->length == 1 ? 0 : 1;
    } else if (ibv_sge& part = *request.sg_list; part.length > packet_header_size) {
      char* const bytes = reinterpret_cast<char*>(part.addr) + packet_header_size;
      std::string payload(bytes, part.length - packet_header_size);
      on_payload(payload);
      part.length =
          static_cast<std::uint32_t>(packet_header_size + payload.copy(bytes, payload.size()));
    }
  }

  static inline wire_tap* active = nullptr;
  ibv_context& device_;
  decltype(ibv_context_ops::post_send) original_;
};

class tapped_wire : public memory_case {
 protected:
  /// A first connection keeps the device open, and shows the way to it.
  tapped_wire() {
    serve({.greeting = "a secret reply"});
    first_ = dial_and_accept();
    auto& secure =
        static_cast<detail::tls_link&>(detail::connection_access::core(first_.client).carrier());
    tap_.emplace(
        *static_cast<detail::pair_link&>(secure.transport()).parts()->pair.native()->context);
    tap_->on_payload = [](std::string& /*payload*/) {};
  }

  ends first_;
  std::optional<wire_tap> tap_;
};

std::vector<subject> encrypting_subjects(std::string_view card = {}) {
  auto all = subjects();
  std::erase_if(all, [card](const subject& each) {
    return each.secured == security::none || each.secured == security::cleartext ||
           !each.name.contains(card);
  });
  return all;
}

INSTANTIATE_TEST_SUITE_P(, tapped_wire, testing::ValuesIn(encrypting_subjects()), subject_name);

TEST_P(tapped_wire, shows_no_greeting_no_payload_and_no_use_of_a_key) {
  std::string seen;
  tap_->on_payload = [&](const std::string& payload) { seen += payload; };
  auto [client, server] = dial_and_accept({.greeting = "a secret greeting"});
  client_ = std::move(client);
  server_ = std::move(server);

  std::string secret;
  while (secret.size() < 256 * kib) secret += "a secret payload";
  buffer own = loop_->allocate(secret.size()).value();
  std::memcpy(own.data(), secret.data(), secret.size());
  auto sending = start(client_.send(own));
  EXPECT_EQ(next_text(server_), secret);
  ASSERT_OK(sending.wait());
  buffer lent = blank(secret.size());
  const offer shared = share(lent, rights::read_write | rights::atomic);
  ASSERT_OK(run(client_.write(own, shared.remote)));
  ASSERT_OK(run(client_.read(own, shared.remote)));
  ASSERT_OK(run(client_.fetch_add(shared.remote, 0, 1)));

  EXPECT_GT(seen.size(), 3 * secret.size());
  EXPECT_FALSE(seen.contains("a secret"));
  EXPECT_FALSE(seen.contains("RDMO"));
  EXPECT_EQ(tap_->one_sided, 0);
  tap_.reset();
}

// Only a simulated hour is short enough.
using simulated_wire = tapped_wire;
INSTANTIATE_TEST_SUITE_P(, simulated_wire, testing::ValuesIn(encrypting_subjects("connectx")),
                         subject_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(simulated_wire);

TEST_P(simulated_wire, shows_that_keys_are_renewed_after_an_hour) {
  std::size_t size = 0;
  tap_->on_payload = [&](const std::string& payload) { size += payload.size(); };
  const auto cost_of_message = [&] {
    size = 0;
    EXPECT_OK(run(first_.client.send("x")));
    EXPECT_EQ(next_text(first_.server), "x");
    return size;
  };
  const std::size_t usual = cost_of_message();
  idle(1h);
  // A KeyUpdate's record of 27 bytes, in its frame.
  EXPECT_EQ(cost_of_message(), usual + 40);
  EXPECT_EQ(cost_of_message(), usual);
}

TEST_P(tapped_wire, that_is_tampered_with_delivers_nothing_more) {
  using change = std::function<void(std::string & packet, const std::string& before)>;
  const std::vector<std::pair<const char*, change>> changes{
      {"changed", [](auto& packet, auto&) { packet[40] ^= 1; }},
      {"byte dropped", [](auto& packet, auto&) { packet.erase(40, 1) += '\0'; }},
      {"byte repeated", [](auto& packet, auto&) { packet.insert(40, 1, packet[40]).pop_back(); }},
      {"reordered", [](auto& packet, auto&) { std::reverse(&packet[30], &packet[60]); }},
      {"packet dropped", [](auto& packet, auto&) { packet.clear(); }},
      {"packet repeated", [](auto& packet, auto& before) { packet = before; }},
      {"made a message", [](auto& packet, auto&) { packet[4] = 0; }}};
  for (const auto& each : changes) {
    SCOPED_TRACE(each.first);
    auto [client, server] = dial_and_accept();
    int number = 0;
    std::string before;
    tap_->on_payload = [&](std::string& packet) {
      if (packet.size() < 100) return;
      if (++number == 2) each.second(packet, before);
      before = packet;
    };
    for (std::size_t i = 0; i < 3; ++i) {
      static_cast<void>(run(client.send(pattern(100, i))));
      idle();
    }
    EXPECT_EQ(next_text(server), pattern(100, 0));
    EXPECT_FAILS(run(server.receive()), errc::protocol, "encrypted");
    EXPECT_FALSE(run(client.closed()));
    tap_->on_payload = [](std::string& /*payload*/) {};
  }
}

}  // namespace
}  // namespace rdmio::test
