// The rules about destruction, and how violations are reported.
#include <utility>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

TEST(sim_lifetime, destruction_order) {
  rig r;
  r.connect({.shared_receives = true});
  EXPECT_EQ(ibv_destroy_cq(r.client.cq), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(r.client.srq), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(r.client.channel), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(r.client.pd), EBUSY);
  rdma_destroy_event_channel(r.client.events);
  EXPECT_EQ(r.log.found.size(), 5U);
  EXPECT_TRUE(r.broke(rule::destruction_order));
  rdma_destroy_id(std::exchange(r.client.id, nullptr));
  EXPECT_TRUE(r.broke(rule::destruction_order, "before its queue pair"));
}

TEST(sim_lifetime, unacknowledged_completion_and_asynchronous_events) {
  rig r;
  r.connect({.shared_receives = true});
  ibv_req_notify_cq(r.client.cq, 0);
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote());
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(r.client.channel, &cq, &context), 0);
  r.client.move_to(IBV_QPS_ERR);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(r.client.context, &event), 0);

  r.client.destroy_qp();
  EXPECT_TRUE(r.broke(rule::unacknowledged_events, "queue pair"));
  ibv_destroy_cq(std::exchange(r.client.cq, nullptr));
  EXPECT_TRUE(r.broke(rule::unacknowledged_events, "completion queue"));
}

TEST(sim_lifetime, an_unacknowledged_request_counts_against_the_listener) {
  rig r;
  r.listen();
  r.resolve(r.client);
  r.client.build({});
  rdma_connect(r.client.id, nullptr);
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(r.listener.events, &event), 0);
  rdma_destroy_id(event->id);
  EXPECT_TRUE(r.log.found.empty());
  rdma_migrate_id(r.listener.id, r.listener.events);
  EXPECT_TRUE(r.broke(rule::unacknowledged_events, "rdma_migrate_id"));
  rdma_destroy_id(std::exchange(r.listener.id, nullptr));
  EXPECT_TRUE(r.broke(rule::unacknowledged_events, "rdma_destroy_id"));
  rdma_ack_cm_event(event);
}

TEST(sim_lifetime, use_after_destroy) {
  rig r;
  r.connect();
  ibv_destroy_qp(r.client.qp);
  EXPECT_EQ(r.client.send(r.client.at(0, 1)), EINVAL);
  EXPECT_TRUE(r.broke(rule::use_after_destroy, "ibv_post_send"));
  EXPECT_EQ(ibv_destroy_qp(r.client.qp), EINVAL);
  EXPECT_TRUE(r.broke(rule::use_after_destroy, "ibv_destroy_qp"));
  EXPECT_NE(rdma_disconnect(r.client.id), 0);
  EXPECT_TRUE(r.broke(rule::use_after_destroy, "not by rdma_destroy_qp"));
  r.client.qp = r.client.id->qp = nullptr;
}

TEST(sim_lifetime, blocks_for_ever) {
  rig r;
  r.listen();
  rdma_cm_event* event = nullptr;
  EXPECT_NE(rdma_get_cm_event(r.listener.events, &event), 0);
  EXPECT_TRUE(r.broke(rule::blocks_for_ever));
}

void leak_two_channels() {
  rdma_create_event_channel();
  rdma_create_event_channel();
}

TEST(sim_lifetime, a_leak_is_listed_with_the_seed) {
  std::string message;
  {
    fabric net({.seed = 77});
    net.on_violation([&](const violation& found) {
      EXPECT_EQ(net.live().event_channels, 2U) << "a handler may use the fabric";
      message = found.message;
    });
    leak_two_channels();
  }
  EXPECT_EQ(message, "leak: still alive when the fabric was destroyed: 2 event channels (seed 77)");
}

TEST(sim_lifetime_DeathTest, by_default_a_violation_ends_the_program) {
  const auto leak = [](bool allowed) {
    fabric net;
    if (allowed) net.allow(rule::leak);
    leak_two_channels();
  };
  leak(true);
  EXPECT_DEATH(leak(false), "rdmio::sim: leak: .*2 event channels");
}

TEST(sim_lifetime, without_a_fabric_there_are_no_devices) {
  {
    const fabric gone;
  }
  int count = -1;
  ibv_device** list = ibv_get_device_list(&count);
  ASSERT_NE(list, nullptr);
  EXPECT_EQ(count, 0);
  ibv_free_device_list(list);
  EXPECT_EQ(rdma_create_event_channel(), nullptr);
  EXPECT_EQ(errno, ENODEV);
}

TEST(sim_lifetime, mistakes_in_setting_up_throw) {
  EXPECT_THROW(fabric({.devices = {{"a", "nowhere"}}}), std::logic_error);
  EXPECT_THROW(fabric({.devices = {{"a", "192.0.2.1"}, {"b", "192.0.2.1"}}}), std::logic_error);
  EXPECT_THROW(fabric(profile{.mtu = 1500}), std::logic_error);
  fabric net;
  EXPECT_THROW(fabric{profile::iwarp()}, std::logic_error);
  EXPECT_THROW(net.cut_link("absent"), std::logic_error);
  EXPECT_THROW(net.fail_call("ibv_misspelt", EIO), std::logic_error);
  EXPECT_THROW(net.fail_call(0, EIO), std::logic_error);
}

}  // namespace
}  // namespace rdmio::sim::test
