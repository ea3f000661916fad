// The connection manager, with its quirks.
#include <utility>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

std::string_view device_of(const side& end) { return end.id->verbs->device->name; }

TEST(sim_connection, the_source_is_another_device_unless_it_is_chosen) {
  rig r;
  r.resolve(r.client);
  EXPECT_EQ(device_of(r.client), "sim1");

  side bound;
  bound.make_id();
  auto address = socket_address("192.0.2.1", 0);
  ASSERT_EQ(rdma_bind_addr(bound.id, raw(address)), 0);
  EXPECT_NE(rdma_get_src_port(bound.id), 0);
  r.resolve(bound);
  EXPECT_EQ(device_of(bound), "sim0");

  r.net.connect_from("sim0");
  r.resolve(r.server);
  EXPECT_EQ(device_of(r.server), "sim0");
}

TEST(sim_connection, a_wildcard_listener_spans_devices_and_families) {
  for (const char* host : {"192.0.2.2", "2001:db8::1", "127.0.0.1"}) {
    auto devices = two_devices({});
    devices.push_back({"six", "2001:db8::1"});
    rig r({.devices = devices});
    r.listen("::");
    EXPECT_EQ(r.listener.id->verbs, nullptr);
    r.resolve(r.client, host);
    r.connect();
    EXPECT_EQ(device_of(r.server), host[1] == '9' ? "sim1" : host[0] == '2' ? "six" : "sim0");
    EXPECT_EQ(r.server.id->context, &r.listener);
    EXPECT_EQ(rdma_get_dst_port(r.server.id), rdma_get_src_port(r.client.id));
  }
}

TEST(sim_connection, bad_addresses) {
  rig r;
  r.listen("0.0.0.0");
  r.client.make_id();
  auto taken = socket_address("192.0.2.2", service_port);
  auto foreign = socket_address("192.0.2.99", service_port);
  EXPECT_EQ(errno_of(rdma_bind_addr(r.client.id, raw(taken))), EADDRINUSE);
  EXPECT_EQ(errno_of(rdma_bind_addr(r.client.id, raw(foreign))), EADDRNOTAVAIL);
  ASSERT_EQ(rdma_resolve_addr(r.client.id, nullptr, raw(foreign), 1000), 0);
  EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_ADDR_ERROR);
}

TEST(sim_connection, private_data_is_padded_except_on_iwarp) {
  for (const profile& each : all_profiles()) {
    rig r(each);
    const auto padded = [&](std::string text, std::size_t size) {
      if (each.link != link_type::iwarp) text.resize(size);
      return text;
    };
    EXPECT_EQ(r.request({}, "hello").private_data, padded("hello", 56));
    r.accept({}, "welcome");
    EXPECT_EQ(r.client.next_event().private_data, padded("welcome", 196));
  }
}

TEST(sim_connection, an_acknowledged_event_cannot_be_read) {
  rig r;
  r.request();
  r.accept({}, "welcome");
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(r.client.events, &event), 0);
  const auto* data = static_cast<const char*>(event->param.conn.private_data);
  rdma_ack_cm_event(event);
  EXPECT_NE(data[0], 'w');
  EXPECT_EQ(event->id, nullptr);
}

TEST(sim_connection, a_rejection_may_lose_its_data_on_iwarp) {
  const auto data_arrives = [](const profile& each, int status) {
    return outcomes([&](std::uint64_t seed) {
      rig r(each, seed);
      r.request();
      rdma_reject(r.server.id, "no", 2);
      const cm_event event = r.client.next_event();
      EXPECT_EQ(event.type, RDMA_CM_EVENT_REJECTED);
      EXPECT_EQ(event.status, status);
      return event.private_data.starts_with("no");
    });
  };
  EXPECT_EQ(data_arrives(profile::connectx(), 28), always);
  EXPECT_EQ(data_arrives(profile::iwarp(), -ECONNREFUSED), sometimes);
}

TEST(sim_connection, iwarp_refuses_inside_the_call_or_by_an_event) {
  const auto refusals = outcomes([](std::uint64_t seed) {
    rig r(profile::iwarp(), seed);
    r.resolve(r.client);
    r.client.build({});
    return rdma_connect(r.client.id, nullptr) != 0 ? errno : r.client.next_event().status;
  });
  EXPECT_EQ(refusals, (std::set{ECONNREFUSED, -ECONNREFUSED}));
}

TEST(sim_connection, a_full_backlog_refuses_and_a_closed_listener_rejects_what_waits) {
  rig r;
  r.listen("192.0.2.1", 1);
  side second;
  for (side* active : {&r.client, &second}) {
    r.resolve(*active);
    active->build({});
    rdma_connect(active->id, nullptr);
    r.settle();
  }
  EXPECT_EQ(second.next_event().type, RDMA_CM_EVENT_REJECTED);
  EXPECT_FALSE(readable(r.client.events->fd));
  rdma_destroy_id(std::exchange(r.listener.id, nullptr));
  EXPECT_FALSE(readable(r.listener.events->fd));
  EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_REJECTED);
}

TEST(sim_connection, accept_fails_if_the_client_has_left) {
  rig r;
  r.request();
  r.client.destroy_qp();
  rdma_destroy_id(std::exchange(r.client.id, nullptr));
  r.settle();
  EXPECT_FALSE(readable(r.server.events->fd));
  r.server.build({});
  EXPECT_EQ(errno_of(rdma_accept(r.server.id, nullptr)), EINVAL);
}

TEST(sim_connection, the_handshake_ends_only_when_the_client_fetches_its_event) {
  rig r;
  r.request();
  r.accept();
  r.settle();
  EXPECT_EQ(r.client.state(), IBV_QPS_INIT);
  EXPECT_FALSE(readable(r.server.events->fd));
  EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(r.client.state(), IBV_QPS_RTS);
}

TEST(sim_connection, data_can_come_before_established_and_notify_hastens_it) {
  EXPECT_EQ(sometimes, outcomes([](std::uint64_t seed) {
              rig r(profile::connectx(), seed);
              r.request();
              r.accept();
              r.server.receive(r.server.at(0, 8));
              r.client.next_event();
              r.client.send(r.client.at(0, 1));
              r.server.wait();
              const bool early = !readable(r.server.events->fd);
              EXPECT_TRUE(!early || r.server.async_events().contains(IBV_EVENT_COMM_EST));
              const int notified = errno_of(rdma_notify(r.server.id, IBV_EVENT_COMM_EST));
              EXPECT_TRUE(notified == EISCONN || (early && notified == 0));
              EXPECT_TRUE(readable(r.server.events->fd));
              return early;
            }));
}

TEST(sim_connection, a_disconnect_waits_for_the_peer_and_leaves_its_queue_pair_alone) {
  rig r;
  r.connect();
  ASSERT_EQ(rdma_disconnect(r.client.id), 0);
  EXPECT_EQ(r.client.state(), IBV_QPS_ERR);
  EXPECT_EQ(r.server.next_event().type, RDMA_CM_EVENT_DISCONNECTED);
  r.net.run_for(10s);
  EXPECT_EQ(r.server.state(), IBV_QPS_RTS);
  EXPECT_FALSE(readable(r.client.events->fd));
  ASSERT_EQ(rdma_disconnect(r.server.id), 0);
  r.settle();
  EXPECT_TRUE(readable(r.client.events->fd));
}

TEST(sim_connection, an_iwarp_disconnect_on_a_cut_link_flushes_nothing) {
  rig r(profile::iwarp());
  r.connect();
  r.client.receive(r.client.at(0, 8));
  r.net.cut_link("sim0");
  ASSERT_EQ(rdma_disconnect(r.client.id), 0);
  r.net.run_for(10s);
  EXPECT_EQ(r.client.state(), IBV_QPS_SQD);
  r.client.move_to(IBV_QPS_ERR);
  EXPECT_EQ(r.client.wait().status, IBV_WC_WR_FLUSH_ERR);
}

TEST(sim_connection, timewait_exit_may_not_come) {
  const auto comes = [](const profile& each) {
    return outcomes([&](std::uint64_t seed) {
      rig r(each, seed);
      r.connect();
      for (side* end : {&r.client, &r.server}) rdma_disconnect(end->id);
      for (side* end : {&r.client, &r.server}) {
        EXPECT_EQ(end->next_event().type, RDMA_CM_EVENT_DISCONNECTED);
      }
      r.net.run_for(100s);
      rdma_cm_event* event = nullptr;
      if (!readable(r.client.events->fd)) return false;
      rdma_get_cm_event(r.client.events, &event);
      EXPECT_EQ(event->event, RDMA_CM_EVENT_TIMEWAIT_EXIT);
      return rdma_ack_cm_event(event) == 0;
    });
  };
  EXPECT_EQ(comes(profile::connectx()), sometimes);
  EXPECT_EQ(comes(profile::iwarp()), never);
}

TEST(sim_connection, migrating_carries_queued_events) {
  rig r;
  r.connect();
  rdma_disconnect(r.client.id);
  r.settle();
  ASSERT_EQ(rdma_migrate_id(r.server.id, r.listener.events), 0);
  EXPECT_FALSE(readable(r.server.events->fd));
  EXPECT_EQ(r.listener.next_event().id, r.server.id);
  rdma_migrate_id(r.server.id, r.server.events);
}

TEST(sim_connection, a_program_can_move_its_own_queue_pair) {
  rig r;
  r.client.build({}, 1);
  r.listen();
  r.resolve(r.client);
  auto param = parameters({});
  param.qp_num = r.client.qp->qp_num;
  ASSERT_EQ(rdma_connect(r.client.id, &param), 0);
  side passive;
  passive.id = r.listener.next_event().id;
  passive.build({});
  ASSERT_EQ(rdma_accept(passive.id, nullptr), 0);
  ASSERT_EQ(r.client.next_event().type, RDMA_CM_EVENT_CONNECT_RESPONSE);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attr{};
    attr.qp_state = state;
    int mask = 0;
    ASSERT_EQ(rdma_init_qp_attr(r.client.id, &attr, &mask), 0);
    ASSERT_EQ(ibv_modify_qp(r.client.qp, &attr, mask), 0);
  }
  ASSERT_EQ(rdma_establish(r.client.id), 0);
  EXPECT_EQ(r.listener.next_event().type, RDMA_CM_EVENT_ESTABLISHED);
  r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 1), passive.remote());
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmio::sim::test
