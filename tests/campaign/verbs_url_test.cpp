// What sets verbs:// apart: the choice of a port, and the set-up over a socket.

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "campaign/rig.hpp"
#include "connection/opening/handshake.hpp"
#include "transport/ip_socket.hpp"
#include "transport/rdma/pair_link.hpp"
#include "transport/rdma/rdma_transport.hpp"
#include "transport/rdma/verbs_url/port_choice.hpp"

namespace rdmio::campaign {
namespace {

using namespace detail;

surveyed_port port_with(const char* device, std::uint8_t number, std::uint8_t link_layer,
                        const std::vector<const char*>& addresses) {
  surveyed_port port{.device = device, .number = number, .gids = {}};
  port.attributes.state = IBV_PORT_ACTIVE;
  port.attributes.link_layer = link_layer;
  port.attributes.lid = 7;
  for (const char* address : addresses) {
    for (const auto type : {IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2}) {
      verbs::gid_entry& entry = port.gids.emplace_back();
      ::inet_pton(AF_INET6, address, entry.gid.raw);
      entry.index = static_cast<std::uint32_t>(port.gids.size() - 1);
      entry.type = type;
    }
  }
  return port;
}

class port_choice : public testing::Test {
 protected:
  /// "device port gid", or the error.
  std::string chosen(const char* address, port_wishes wishes = {}) const {
    wishes.address = ip_address::from_literal(address, 0);
    const auto port = choose_port(ports_, wishes);
    if (!port) return port.error().message();
    return port->device + ' ' + std::to_string(port->number) + ' ' +
           std::to_string(port->gid_index);
  }

  std::vector<surveyed_port> ports_{
      port_with("roce", 1, IBV_LINK_LAYER_ETHERNET, {"fe80::1", "2001:db8::1", "::ffff:192.0.2.1"}),
      port_with("roce", 2, IBV_LINK_LAYER_ETHERNET, {"fe80::2", "::ffff:192.0.2.2"}),
      port_with("ib", 1, IBV_LINK_LAYER_INFINIBAND, {"fe80::3"})};
};

TEST_F(port_choice, follows_the_documented_order) {
  EXPECT_EQ(chosen("192.0.2.2"), "roce 2 3");
  EXPECT_EQ(chosen("2001:db8::1"), "roce 1 3");
  EXPECT_EQ(chosen("fe80::2"), "roce 2 1");
  EXPECT_EQ(chosen("127.0.0.1"), "ib 1 0");
  ports_[2].attributes.state = IBV_PORT_INIT;
  EXPECT_EQ(chosen("127.0.0.1"), "roce 1 5");
  EXPECT_EQ(chosen("::1"), "roce 1 3");
  ports_[0].attributes.state = IBV_PORT_DOWN;
  EXPECT_EQ(chosen("::1"), "roce 2 3");
  ports_[1].gids.resize(2);
  EXPECT_EQ(chosen("127.0.0.1"), "roce 2 1");
  ports_[1].gids.resize(1);
  EXPECT_EQ(chosen("127.0.0.1"), "roce 2 0");
}

TEST_F(port_choice, obeys_the_options_and_matches_the_client) {
  EXPECT_EQ(chosen("192.0.2.1", {.port = 2}), "roce 2 3");
  EXPECT_EQ(chosen("192.0.2.1", {.gid_index = 4}), "roce 1 4");
  const auto like = [&](std::size_t port, unsigned gid) {
    return port_wishes{.peer = choose_port({&ports_[port], 1}, {.gid_index = gid})->address};
  };
  EXPECT_EQ(chosen("192.0.2.1", like(2, 0)), "ib 1 0");
  EXPECT_EQ(chosen("192.0.2.1", like(1, 1)), "roce 1 1");
  EXPECT_EQ(chosen("192.0.2.1", like(1, 2)), "roce 1 4");
  EXPECT_EQ(chosen("192.0.2.2", like(0, 3)), "roce 1 3");
}

TEST_F(port_choice, does_not_take_another_fabric_for_an_iwarp_cards_address) {
  ports_.push_back(port_with("warp", 1, IBV_LINK_LAYER_ETHERNET, {"::9"}));
  ports_.back().iwarp = true;
  ports_.back().gids[0].netdev_index = 5;
  EXPECT_TRUE(chosen("192.0.2.9", {.interface_index = 5}).contains("warp is an iWARP device"));
  EXPECT_EQ(chosen("192.0.2.1", {.interface_index = 5}), "roce 1 5");
  EXPECT_EQ(chosen("192.0.2.9", {.interface_index = 6}), "ib 1 0");
}

sim::fabric_options cards(const sim::profile& servers, const sim::profile& clients) {
  return {.devices = {{"sim0", "192.0.2.1", servers}, {"sim1", "192.0.2.2", clients}}};
}

/// The server is on sim0.
class verbs_rig : public rig {
 public:
  explicit verbs_rig(const sim::profile& servers = {}, const sim::profile& clients = {})
      : rig(cards(servers, clients)) {
    url = std::string(verbs_url) + "?device=sim0";
  }

  void serve(const std::string& address) { door = listen(scene.loop_at(0), address).value(); }
  /// For the library's own tasks, which know no loop until they run.
  template <class T>
  T finish_here(task<T> work) {
    work.set_home(core_of(scene.loop_at(0)));
    return finish(std::move(work));
  }
  ip_address door_address() const {
    return *ip_address::from_literal("127.0.0.1", parse_url(door.address())->port);
  }
};

TEST(verbs_urls, join_two_cards_on_each_kind_of_gid_without_the_connection_manager) {
  for (const unsigned gid : {0, 1, 3, 4}) {
    verbs_rig ends;
    ASSERT_OK(ends.open({.device = "sim1", .gid = gid}));
    EXPECT_OK(ends.exchange());
    EXPECT_EQ(ends.client.transport().device, "sim1");
    EXPECT_EQ(ends.server.transport().device, "sim0");
    EXPECT_EQ(ends.fabric().calls("rdma_create_event_channel"), 0U);
  }
}

TEST(verbs_urls, unlike_cards_keep_to_the_lesser) {
  const sim::profile lesser{.mtu = 512, .max_message_size = 8 * kib, .max_reads = 2};
  for (const bool server_is_lesser : {false, true}) {
    verbs_rig ends(server_is_lesser ? lesser : sim::profile{},
                   server_is_lesser ? sim::profile{} : lesser);
    ASSERT_OK(ends.open({.device = "sim1"}));
    EXPECT_OK(ends.transfer(ends.client, ends.server, 200 * kib, 4));
    EXPECT_OK(ends.transfer(ends.server, ends.client, 200 * kib, 4));
  }
}

TEST(verbs_urls, the_queue_pair_gets_what_was_agreed_and_asked_for) {
  verbs_rig ends({.mtu = 512, .max_reads = 3});
  ends.serve(ends.url);
  const link_settings settings{{.service_level = 5, .traffic_class = 106}, "sim1"};
  handshake talk(core_of(ends.scene.loop_at(0)), settings);
  const auto dial = [&] {
    return ends
        .finish_here(
            dial_verbs(core_of(ends.scene.loop_at(0)), ends.door_address(), settings, talk))
        .value();
  };
  const auto attributes_of = [](const link_ptr& made) {
    return static_cast<pair_link&>(*made).parts()->pair.query(IBV_QP_AV).value();
  };
  const link_ptr made = dial();
  const ibv_qp_attr got = attributes_of(made);
  EXPECT_EQ(got.path_mtu, IBV_MTU_512);
  EXPECT_EQ(got.max_rd_atomic, 3);
  EXPECT_EQ(got.max_dest_rd_atomic, 3);
  EXPECT_EQ(static_cast<pair_link&>(*made).parameters().initiator_depth, 3);
  EXPECT_EQ(got.rnr_retry, 0);
  EXPECT_EQ(got.ah_attr.sl, 5);
  EXPECT_EQ(got.ah_attr.grh.traffic_class, 106);
  EXPECT_EQ(got.ah_attr.grh.sgid_index, 4);
  EXPECT_EQ(got.qp_access_flags,
            0U | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
  EXPECT_FALSE(attributes_of(dial()).sq_psn == got.sq_psn &&
               attributes_of(dial()).sq_psn == got.sq_psn);
}

TEST(verbs_urls, name_what_is_wrong_with_a_port) {
  verbs_rig ends({}, sim::profile::iwarp());
  loop& owner = ends.scene.loop_at(0);
  ends.serve(ends.url);
  const auto dial = [&](const std::string& query) {
    return ends.finish(connect(owner, ends.door.address() + query));
  };
  const std::tuple<const char*, errc, const char*> cases[] = {
      {"?device=sim1", errc::unsupported, "iWARP"},
      {"?device=sim9", errc::no_device, "sim9"},
      {"?port=2", errc::no_device, "sim0 has no port 2"},
      {"?gid=2", errc::no_device, "has no GID 2"}};
  for (const auto& [query, kind, words] : cases) {
    EXPECT_FAILS(dial(query), kind, words);
    EXPECT_FAILS(listen(owner, std::string(verbs_url) + query), kind, words);
  }

  ends.fabric().port_down("sim0");
  ends.serve(ends.url);
  EXPECT_FAILS(dial(""), errc::unreachable, "port 1 of sim0 is not active");
  ends.fabric().port_up("sim0");
  EXPECT_OK(dial(""));
}

TEST(verbs_urls, a_server_refuses_another_kind_of_fabric) {
  verbs_rig ends({}, sim::profile::minimal());
  EXPECT_FAILS(ends.open({.device = "sim1"}), errc::unsupported, "the client is on InfiniBand");
  ends.serve(ends.url + "&gid=4");
  EXPECT_FAILS(ends.finish(connect(ends.scene.loop_at(0), ends.door.address() + "?gid=3")),
               errc::unsupported, "the client is on RoCE v1");
}

sim::fabric_options partitioned(std::vector<std::uint16_t> servers,
                                std::vector<std::uint16_t> clients) {
  return {.devices = {{"sim0", "192.0.2.1", sim::profile::minimal(), {}, std::move(servers)},
                      {"sim1", "192.0.2.2", sim::profile::minimal(), {}, std::move(clients)}}};
}

result<> meet(const sim::fabric_options& both, const std::string& servers_query = {},
              const std::string& clients_query = {}) {
  rig ends(both);
  loop& owner = ends.scene.loop_at(0);
  const listener door = listen(owner, verbs_url + ("?device=sim0" + servers_query)).value();
  const auto made = ends.finish(connect(owner, door.address() + "?device=sim1" + clients_query));
  if (!made) return std::unexpected(made.error());
  return {};
}

TEST(partitions, a_client_takes_its_first_as_a_full_member_and_the_server_follows) {
  EXPECT_OK(meet(partitioned({0x7fff, 0x8001}, {0x7fff, 0, 0x8000, 0x8001})));
  EXPECT_OK(meet(partitioned({0x8002, 0x0001}, {0x8001, 0x8002})));
  EXPECT_OK(meet(partitioned({0x7fff, 0xffff}, {0x7fff})));
  EXPECT_FAILS(meet(partitioned({0x7fff}, {0x7fff})), errc::unsupported, "limited members");
  EXPECT_FAILS(meet(partitioned({0xffff}, {0})), errc::no_device, "sim1 is not in any partition");
}

TEST(partitions, the_option_names_one) {
  const auto both = partitioned({0x8002, 0x800a}, {0x8001, 0x000a});
  EXPECT_FALSE(meet(both));
  for (const char* query : {"&pkey=0x800a", "&pkey=0XA", "&pkey=10", "&pkey=32778"}) {
    EXPECT_OK(meet(both, "", query));
    EXPECT_OK(meet(both, query, query));
  }
  EXPECT_FAILS(meet(both, "&pkey=2", "&pkey=10"), errc::unsupported, "set the same pkey");
  EXPECT_FAILS(meet(both, "", "&pkey=3"), errc::no_device, "sim1 is not in partition 0x3");
  EXPECT_OK(meet({}, "", "&pkey=0xffff"));
  EXPECT_FAILS(meet({}, "", "&pkey=1"), errc::no_device, "is not in partition 0x1");
}

// Such a peer gets as far as its hello, whose refusal names both versions.
TEST(partitions, an_offer_without_a_key_is_in_the_default_one) {
  const verbs_offer offer{.port = {.lid = 1}, .pair_number = 99, .link = {.max_packet = 4096}};
  auto body = encode(offer);
  body[0] = std::byte{32};
  body.erase(body.begin() + 32, body.begin() + 34);
  EXPECT_EQ(decode_verbs_offer(body), offer);
}

TEST(partitions, a_bad_key_is_refused) {
  for (const std::string key : {"0", "0x8000", "0x10001", "0x", "-1", "1k", "0x0x1", ""})
    EXPECT_FAILS(meet({}, "", "&pkey=" + key), errc::invalid_argument, "bad option pkey");
  rig ends;
  EXPECT_FAILS(listen(ends.scene.loop_at(0), server_url + std::string("?pkey=1")),
               errc::invalid_argument, "only verbs://");
}

TEST(partitions, the_connection_manager_finds_its_own) {
  rig ends(partitioned({0x7fff, 0x8001}, {0x7fff, 0, 0x8001}));
  ASSERT_OK(ends.open());
  EXPECT_OK(ends.exchange());
}

TEST(verbs_urls, do_not_mix_with_tcp) {
  verbs_rig ends;
  const auto dial_as = [&](url_scheme scheme) {
    return ends.finish(connect(ends.scene.loop_at(0), ends.door_address().to_url(scheme)));
  };
  ends.serve("tcp://127.0.0.1:0");
  EXPECT_FAILS(dial_as(url_scheme::verbs), errc::refused, "does not listen on verbs://");
  ends.serve(ends.url);
  EXPECT_FAILS(dial_as(url_scheme::tcp), errc::refused, "hung up");
  EXPECT_OK(dial_as(url_scheme::verbs));
}

TEST(verbs_urls, a_client_that_stops_half_way_holds_a_queue_pair_only_until_the_timeout) {
  verbs_rig ends;
  ends.serve(ends.url + "&handshake_timeout=1s");
  const auto record = encode_record(
      record_kind::offer,
      encode(verbs_offer{.port = {fabric_kind::roce_v2, true, 0, {0x20, 0x01, 0x0d, 0xb8}},
                         .pair_number = 99,
                         .link = {.max_packet = 4096}}));
  const auto socket =
      ends.finish_here(connect_socket(core_of(ends.scene.loop_at(0)), ends.door_address()));
  const int on = 1;
  ::setsockopt(socket->get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  for (const std::byte& single : record) {
    EXPECT_EQ(ends.fabric().live().queue_pairs, 0U);
    ASSERT_EQ(::write(socket->get(), &single, 1), 1);
    ends.scene.run_for(1ms);
  }
  EXPECT_EQ(ends.fabric().live().queue_pairs, 1U);
  ends.scene.run_for(1s);
  EXPECT_EQ(ends.fabric().live().queue_pairs, 0U);
}

TEST(verbs_urls, a_cut_fabric_is_found_while_the_socket_lives) {
  verbs_rig ends;
  ASSERT_OK(ends.open({.peer_timeout = 1s, .device = "sim1"}));
  ends.fabric().cut_link("sim0");
  ends.scene.run_for(1s);
  EXPECT_FALSE(ends.client.is_open() || ends.server.is_open());
  EXPECT_FAILS(ends.run(ends.client.closed()), errc::peer_lost);
}

TEST(verbs_urls, a_fabric_that_is_dead_from_the_start_is_named) {
  verbs_rig ends;
  ends.fabric().cut_link("sim0");
  const auto opened = ends.open({.device = "sim1"});
  ASSERT_FALSE(opened);
  EXPECT_TRUE(opened.error().message().contains("RDMA fabric")) << opened.error().message();
}

TEST(verbs_urls, a_removed_device_fails_both_ends_at_once) {
  verbs_rig ends;
  ASSERT_OK(ends.open({.device = "sim1"}));
  ends.fabric().remove("sim1");
  ends.scene.run_for(10ms);
  EXPECT_FALSE(ends.client.is_open() || ends.server.is_open());
  EXPECT_FAILS(ends.run(ends.client.closed()), errc::no_device);
  EXPECT_FAILS(ends.run(ends.server.closed()), errc::peer_lost);
  EXPECT_FAILS(ends.open({.device = "sim1"}), errc::no_device);
}

}  // namespace
}  // namespace rdmio::campaign
