#include <algorithm>

#include "verbs/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace verbs;

RDMIO_DEVICE_SUITE(verbs_connection);

std::vector<std::byte> pattern(std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(i + size);
  return bytes;
}

bool starts_with(std::span<const std::byte> padded, std::span<const std::byte> sent) {
  return padded.size() >= sent.size() && std::ranges::equal(padded.first(sent.size()), sent);
}

TEST_P(verbs_connection, events_name_their_id_and_carry_private_data) {
  const auto asked = request(pattern(max_connect_data));
  EXPECT_EQ(asked.id, listener_.native());
  EXPECT_EQ(asked.tag, listener_tag);
  ASSERT_TRUE(server_.id);
  server_.prepare_on_id();

  const auto answered = establish(pattern(max_accept_data));
  EXPECT_EQ(answered.id, client_.id.native());
  EXPECT_EQ(answered.tag, client_tag);
  EXPECT_FALSE(answered.new_id);
  EXPECT_TRUE(starts_with(asked.private_data, pattern(max_connect_data)));
  EXPECT_TRUE(starts_with(answered.private_data, pattern(max_accept_data)));
  EXPECT_EQ(must(client_.pair.state()), IBV_QPS_RTS);
}

TEST_P(verbs_connection, a_request_mirrors_the_read_depths) {
  listen();
  resolve(listener_.local_address());
  client_.prepare_on_id();
  const auto depth =
      static_cast<std::uint8_t>(std::min(must(client_.device.query()).max_qp_init_rd_atom, 3));
  must(client_.id.connect({.responder_resources = 1, .initiator_depth = depth}));
  const auto asked = next_event(server_.channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(asked.parameters.responder_resources, depth);
  EXPECT_EQ(asked.parameters.initiator_depth, 1);
}

TEST_P(verbs_connection, both_ends_know_the_addresses_and_the_device) {
  connect();
  EXPECT_NE(port_of(listener_.local_address()), 0);
  EXPECT_EQ(port_of(client_.id.peer_address()), port_of(listener_.local_address()));
  EXPECT_EQ(port_of(server_.id.peer_address()), port_of(client_.id.local_address()));
  EXPECT_EQ(host_of(client_.id.peer_address()), GetParam().address);
  EXPECT_EQ(client_.device.name(), GetParam().name);
  EXPECT_EQ(client_.device.native(), server_.device.native());
}

TEST_P(verbs_connection, options_and_a_source_address_are_taken) {
  listen();
  client_.channel = must(cm_channel::create());
  client_.id = must(cm_id::create(client_.channel));
  must(client_.id.set_reuse_address(true));
  must(client_.id.set_ipv6_only(false));
  must(client_.id.set_type_of_service(32));
  must(client_.id.set_ack_timeout(17));
  EXPECT_TRUE(fails(client_.id.set_ack_timeout(32), errc::invalid_argument, "at most 31"));
  must(client_.id.resolve_address(raw(listener_.local_address()), patience,
                                  raw(socket_address(GetParam().address))));
  next_event(client_.channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(host_of(client_.id.local_address()), GetParam().address);
  must(client_.id.resolve_route(patience));
  next_event(client_.channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  client_.prepare_on_id();
  must(client_.id.connect());
  server_.id = next_event(server_.channel, RDMA_CM_EVENT_CONNECT_REQUEST).new_id;
  server_.prepare_on_id();
  establish();
  if (!client_.device.is_iwarp()) {
    EXPECT_EQ(must(client_.pair.query(IBV_QP_TIMEOUT)).timeout, 17);
    must(server_.id.notify());
  }
}

TEST_P(verbs_connection, a_rejection_reaches_the_client) {
  request();
  must(server_.id.reject(pattern(max_reject_data)));
  const auto event = next_event(client_.channel, RDMA_CM_EVENT_REJECTED);
  if (client_.device.is_iwarp()) {
    EXPECT_LT(event.status, 0);
  } else {
    EXPECT_EQ(event.status, reject_by_peer);
    EXPECT_TRUE(starts_with(event.private_data, pattern(max_reject_data)));
  }
}

TEST_P(verbs_connection, dropping_a_request_turns_the_client_down) {
  request();
  server_.id = {};
  EXPECT_NE(next_event(client_.channel, RDMA_CM_EVENT_REJECTED).status, 0);
}

TEST_P(verbs_connection, nobody_listening_is_a_refusal) {
  listen();
  const auto address = listener_.local_address();
  resolve(address);
  listener_ = {};
  client_.prepare_on_id();
  if (const auto started = client_.id.connect(); !started) {
    EXPECT_TRUE(client_.device.is_iwarp());
    EXPECT_TRUE(fails(started, errc::refused, GetParam().address));
    return;
  }
  EXPECT_EQ(next_event(client_.channel, RDMA_CM_EVENT_REJECTED).status,
            client_.device.is_iwarp() ? -ECONNREFUSED : reject_no_listener);
}

TEST_P(verbs_connection, a_taken_address_is_named) {
  listen();
  const auto second = must(cm_id::create(server_.channel));
  EXPECT_TRUE(fails(second.bind(raw(listener_.local_address())), errc::address_in_use,
                    ":" + std::to_string(port_of(listener_.local_address()))));
}

TEST_P(verbs_connection, too_much_private_data_names_the_limit) {
  request();
  server_.prepare_on_id();
  const auto refuses = [&](std::size_t infiniband_limit, auto step) {
    const std::size_t limit = server_.device.is_iwarp() ? max_private_data : infiniband_limit;
    return fails(step(pattern(limit + 1)), errc::too_large, "limit of " + std::to_string(limit));
  };
  EXPECT_TRUE(refuses(max_connect_data, [&](auto data) { return client_.id.connect({}, data); }));
  EXPECT_TRUE(refuses(max_accept_data, [&](auto data) { return server_.id.accept({}, data); }));
  EXPECT_TRUE(refuses(max_reject_data, [&](auto data) { return server_.id.reject(data); }));
}

TEST_P(verbs_connection, steps_out_of_order_are_errors) {
  listen();
  const auto fresh = must(cm_id::create(server_.channel));
  EXPECT_TRUE(fails(device::borrow(fresh), errc::no_device));
  EXPECT_TRUE(fails(fresh.resolve_route(patience), errc::invalid_argument));
  EXPECT_TRUE(fails(fresh.connect(), errc::invalid_argument));
  EXPECT_TRUE(fails(fresh.accept(), errc::invalid_argument));
  EXPECT_TRUE(fails(fresh.reject(), errc::invalid_argument));
  EXPECT_TRUE(fails(fresh.disconnect(), errc::invalid_argument));

  resolve(listener_.local_address());
  EXPECT_TRUE(fails(client_.id.connect(), errc::invalid_argument, "no queue pair"));
  client_.prepare_on_id();
  EXPECT_TRUE(fails(
      queue_pair::create(client_.id, client_.domain, {.send_completions = &client_.completions}),
      errc::invalid_argument, "has one already"));
}

TEST_P(verbs_connection, a_disconnect_reaches_both_ends_and_receives_are_flushed) {
  connect();
  must(server_.pair.receive(9, server_.region.slice(0, 16)));
  must(client_.id.disconnect());
  const auto event = next_event(server_.channel, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(event.id, server_.id.native());
  EXPECT_EQ(event.tag, 0U) << "a new id must not inherit its listener's tag";
  must(server_.id.disconnect());
  must(server_.pair.to_error());
  next_event(client_.channel, RDMA_CM_EVENT_DISCONNECTED);

  const ibv_wc flushed = next_completion(server_.completions);
  EXPECT_EQ(flushed.wr_id, 9U);
  EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
}

TEST_P(verbs_connection, a_migrated_id_reports_to_its_new_channel_and_keeps_it_alive) {
  request();
  auto second = must(cm_channel::create());
  server_.id.set_tag(77);
  must(server_.id.migrate(second));
  must(server_.id.migrate(second));
  listener_ = {};
  server_.channel = {};

  server_.prepare_on_id();
  must(server_.id.accept());
  next_event(client_.channel, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(next_event(second, RDMA_CM_EVENT_ESTABLISHED).tag, 77U);
  second = {};
  must(server_.id.disconnect());
  next_event(client_.channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(verbs_connection, children_keep_their_parents_alive) {
  connect();
  listener_ = {};
  for (endpoint* end : {&client_, &server_}) {
    end->id = {};
    end->device = {};
    end->domain = {};
    end->wakeups = {};
  }
  client_.channel = {};
  EXPECT_EQ(deliver("still there"), "still there");

  // The queue pair is the last to hold the client's id, so the connection ends with it.
  client_.completions = {};
  client_.pair = {};
  next_event(server_.channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(verbs_connection, a_borrowed_device_does_not_keep_its_id) {
  listen();
  const auto address = listener_.local_address();
  const auto borrowed = must(device::borrow(listener_));
  listener_ = must(cm_id::create(server_.channel));
  EXPECT_TRUE(protection_domain::create(borrowed));
  must(listener_.bind(raw(address)));
}

}  // namespace
}  // namespace rdmio::test
