// Clients that speak the handshake by hand.

#include "api/connection_access.hpp"
#include "campaign/rig.hpp"
#include "connection/opening/handshake.hpp"

namespace rdmio::campaign {
namespace {

using namespace detail;

class handshakes : public testing::Test {
 protected:
  handshakes() { ends_.door = listen(home_, server_url).value(); }

  /// Opens a link to the server's `port`, and gives the answer to one frame.
  auto say(handshake& talk, std::uint16_t port, frame_type type,
           const std::vector<std::byte>& payload) {
    const endpoint server{ip_address::from_literal("192.0.2.1", port).value_or(ip_address())};
    const scheme_transport& rdma = transport_of(url_scheme::rdma);
    talk.attach(home_.run(rdma.dial(core_of(home_), server, settings_, talk))).value();
    talk.send(type, payload);
    return home_.run(talk.next()).value();
  }

  rig ends_;
  loop& home_ = ends_.scene.loop_at(0);
  link_settings settings_;
  hello own_{.max_message_size = 4096, .window = 4096, .greeting = {}, .join_port = 1};
};

TEST_F(handshakes, of_an_older_wire_are_refused_with_both_versions) {
  handshake talk(core_of(home_), settings_);
  own_.version = 1;
  const auto answer = say(talk, 7471, frame_type::hello, encode(own_));
  ASSERT_EQ(answer.header.type, frame_type::rejection);
  const result<> refused = failure(decode_rejection(answer.header.flags, answer.payload));
  EXPECT_FAILS(refused, errc::unsupported, "version 1 of rdmio's wire and the other version 3");
}

TEST_F(handshakes, join_no_path_without_the_connections_token) {
  handshake first(core_of(home_), settings_);
  const hello server =
      decode_hello(say(first, 7471, frame_type::hello, encode(own_)).payload).value();
  ends_.server = ends_.finish(ends_.door.accept()).value();

  for (const bool honest : {false, true}) {
    const join_record asked{{server.token[0], server.token[1] + (honest ? 0 : 1)}, 1, 0, 4096};
    handshake second(core_of(home_), settings_);
    EXPECT_TRUE(connection_access::core(ends_.server).path_is_up());
    EXPECT_EQ(say(second, server.join_port, frame_type::join, encode(asked)).header.type,
              honest ? frame_type::joined : frame_type::rejection);
  }
}

}  // namespace
}  // namespace rdmio::campaign
