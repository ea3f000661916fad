#include <algorithm>

#include "verbs/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace verbs;

RDMIO_DEVICE_SUITE(verbs_resource);

endpoint opened_on(const test_device& where) {
  endpoint end;
  end.prepare(must(device::open(where.name)));
  return end;
}

TEST(verbs_devices, at_least_one_is_named) {
  EXPECT_FALSE(devices().empty()) << "set RDMIO_TEST_DEVICES, or run this in scripts/lab";
}

TEST_P(verbs_resource, a_listed_device_opens_and_outlives_the_list) {
  auto list = must(device_list::query());
  EXPECT_EQ(std::ranges::count(list.names(), GetParam().name), 1);
  EXPECT_TRUE(fails(device::open(list, "absent"), errc::no_device, GetParam().name));
  const auto opened = must(device::open(list, GetParam().name));
  list = {};
  EXPECT_EQ(opened.name(), GetParam().name);
  EXPECT_GT(must(opened.query()).max_qp, 0);
}

TEST_P(verbs_resource, the_port_of_the_address_is_active_and_has_gids) {
  listen();
  const auto borrowed = must(device::borrow(listener_));
  const auto port = must(borrowed.query_port(listener_.device_port()));
  EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
  EXPECT_TRUE(fails(borrowed.query_port(200), errc::invalid_argument, "port 200"));
  EXPECT_TRUE(fails(borrowed.query_gids(200), errc::invalid_argument, "port 200"));

  const auto gids = must(borrowed.query_gids(listener_.device_port()));
  ASSERT_FALSE(gids.empty());
  const bool is_roce = !borrowed.is_iwarp() && port.link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool has_roce_v2 = std::ranges::any_of(gids, [](const gid_entry& entry) {
    return entry.type == IBV_GID_TYPE_ROCE_V2 && entry.netdev_index != 0;
  });
  EXPECT_EQ(has_roce_v2, is_roce);
}

TEST_P(verbs_resource, descriptors_never_block_and_nothing_pending_is_no_error) {
  const auto end = opened_on(GetParam());
  listen();
  EXPECT_TRUE(is_non_blocking_and_close_on_exec(must(device::borrow(listener_)).fd()));
  ASSERT_TRUE(is_non_blocking_and_close_on_exec(end.device.fd()));
  ASSERT_TRUE(is_non_blocking_and_close_on_exec(end.wakeups.fd()));
  ASSERT_TRUE(is_non_blocking_and_close_on_exec(server_.channel.fd()));
  EXPECT_FALSE(must(end.device.next_event()));
  EXPECT_FALSE(must(end.wakeups.next_event()));
  EXPECT_FALSE(must(server_.channel.next_event()));
  ibv_wc completion{};
  EXPECT_EQ(must(end.completions.poll({&completion, 1})), 0U);
}

TEST_P(verbs_resource, moving_leaves_the_source_empty) {
  auto end = opened_on(GetParam());
  const ibv_pd* handle = end.domain.native();
  const protection_domain moved = std::move(end.domain);
  EXPECT_EQ(moved.native(), handle);
  EXPECT_FALSE(end.domain);
  EXPECT_TRUE(fails(memory_region::create(end.domain, end.memory, 0), errc::invalid_argument));
}

TEST_P(verbs_resource, a_region_describes_its_bytes) {
  const auto end = opened_on(GetParam());
  const auto start = reinterpret_cast<std::uintptr_t>(end.memory.data());
  EXPECT_EQ(end.region.size(), end.memory.size());
  EXPECT_EQ(end.region.slice(10, 5).addr, start + 10);
  EXPECT_EQ(end.region.remote(7).address, start + 7);
  EXPECT_TRUE(fails(memory_region::create(end.domain, {}, 0), errc::invalid_argument, "1 byte"));
}

TEST_P(verbs_resource, a_dmabuf_needs_a_driver_for_it_and_a_descriptor) {
  const auto end = opened_on(GetParam());
  const auto region = memory_region::create_from_dmabuf(end.domain, -1, 0, 4096, 0, 0);
  EXPECT_TRUE(fails(region, errc::unsupported, "4 KiB of a dma-buf") ||
              fails(region, errc::invalid_argument, "4 KiB of a dma-buf"));
}

TEST_P(verbs_resource, capacities_are_read_back) {
  const auto end = opened_on(GetParam());
  const auto queue = must(completion_queue::create(end.device, {.capacity = 100, .vector = 999}));
  EXPECT_GE(queue.capacity(), 100U);
  const auto pair = must(queue_pair::create(
      end.domain, {.send_completions = &queue, .send_depth = 20, .receive_depth = 33}));
  EXPECT_GE(pair.capacity().max_send_wr, 20U);
  EXPECT_GE(pair.capacity().max_recv_wr, 33U);
  EXPECT_LE(pair.capacity().max_send_wr, must(pair.query(IBV_QP_CAP)).cap.max_send_wr);
}

TEST_P(verbs_resource, an_oversized_queue_names_the_limit) {
  const auto end = opened_on(GetParam());
  const auto most = must(end.device.query());
  constexpr std::uint32_t huge = 1U << 30;
  EXPECT_TRUE(fails(completion_queue::create(end.device, {.capacity = huge}), errc::too_large,
                    "limit of " + std::to_string(most.max_cqe)));
  const queue_pair_options deep{
      .send_completions = &end.completions, .send_depth = huge, .inline_size = 64};
  EXPECT_TRUE(fails(queue_pair::create(end.domain, deep), errc::too_large,
                    "limit of " + std::to_string(most.max_qp_wr)));
  EXPECT_TRUE(fails(shared_receive_queue::create(end.domain, {.depth = huge}),
                    most.max_srq > 0 ? errc::too_large : errc::unsupported));
}

TEST_P(verbs_resource, objects_of_different_contexts_do_not_mix) {
  const auto one = opened_on(GetParam());
  const auto other = opened_on(GetParam());
  EXPECT_TRUE(fails(completion_queue::create(one.device, {.channel = &other.wakeups}),
                    errc::invalid_argument, "another device"));
  EXPECT_TRUE(fails(queue_pair::create(one.domain, {.send_completions = &other.completions}),
                    errc::invalid_argument, "different devices"));
  EXPECT_TRUE(
      fails(queue_pair::create(one.domain, {}), errc::invalid_argument, "completion queue"));
  listen();
  EXPECT_TRUE(
      fails(queue_pair::create(listener_, one.domain, {.send_completions = &one.completions}),
            errc::invalid_argument, "device::borrow"));
}

TEST_P(verbs_resource, a_queue_without_a_channel_cannot_be_armed) {
  const auto opened = must(device::open(GetParam().name));
  EXPECT_TRUE(fails(must(completion_queue::create(opened)).arm(), errc::invalid_argument));
}

void connect_by_hand(const endpoint& end, std::uint32_t peer, std::uint8_t port_number) {
  const auto port = must(end.device.query_port(port_number));
  rtr_options path{.peer_qp_number = peer,
                   .peer_psn = 0xAB123456,
                   .peer_lid = port.lid,
                   .port = port_number,
                   .mtu = port.active_mtu};
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    const gid_entry entry = must(end.device.query_gids(port_number)).back();
    path.route = {.peer_gid = entry.gid, .local_gid_index = static_cast<std::uint8_t>(entry.index)};
  }
  EXPECT_EQ(must(end.pair.state()), IBV_QPS_RESET);
  EXPECT_TRUE(fails(end.pair.to_rts(), errc::invalid_argument, "ready to send"));
  must(end.pair.to_init(port_number, remote_access));
  EXPECT_EQ(must(end.pair.state()), IBV_QPS_INIT);
  must(end.pair.to_rtr(path));
  EXPECT_EQ(must(end.pair.state()), IBV_QPS_RTR);
  must(end.pair.to_rts({.psn = 0xAB123456}));
  EXPECT_EQ(must(end.pair.state()), IBV_QPS_RTS);
}

TEST_P(verbs_resource, queue_pairs_connect_by_hand_except_on_iwarp) {
  listen();
  const std::uint8_t port = listener_.device_port();
  for (endpoint* end : {&client_, &server_}) {
    end->prepare(must(device::open(GetParam().name)));
    end->pair = must(queue_pair::create(end->domain, {.send_completions = &end->completions}));
  }
  if (client_.device.is_iwarp()) {
    EXPECT_TRUE(fails(client_.pair.to_init(port, 0), errc::unsupported, "iWARP"));
    EXPECT_TRUE(fails(client_.pair.to_rtr({}), errc::unsupported, "iWARP"));
    EXPECT_TRUE(fails(client_.pair.to_rts(), errc::unsupported, "iWARP"));
    return;
  }
  connect_by_hand(client_, server_.pair.number(), port);
  connect_by_hand(server_, client_.pair.number(), port);
  EXPECT_EQ(deliver("by hand"), "by hand");

  must(client_.pair.to_error());
  EXPECT_EQ(must(client_.pair.state()), IBV_QPS_ERR);
  must(client_.pair.to_reset());
  EXPECT_EQ(must(client_.pair.state()), IBV_QPS_RESET);
}

}  // namespace
}  // namespace rdmio::test
