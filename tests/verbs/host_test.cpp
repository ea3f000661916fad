// Cases that need no RDMA device.

#include <set>

#include "verbs/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace verbs;

template <class... Owner>
constexpr bool move_only =
    ((std::is_nothrow_move_constructible_v<Owner> && std::is_nothrow_move_assignable_v<Owner> &&
      !std::is_copy_constructible_v<Owner> && !std::is_copy_assignable_v<Owner>) &&
     ...);
static_assert(move_only<device_list, device, protection_domain, memory_region, memory_window,
                        completion_channel, completion_queue, shared_receive_queue, queue_pair,
                        cm_channel, cm_id>);

template <class Enum>
void expect_distinct_names(Enum first, Enum last) {
  std::set<std::string_view> seen{"unknown", ""};
  for (auto value = static_cast<int>(first); value <= static_cast<int>(last); ++value) {
    EXPECT_TRUE(seen.insert(name_of(static_cast<Enum>(value))).second) << value;
  }
}

TEST(verbs_names, every_value_has_its_own) {
  expect_distinct_names(IBV_WC_SUCCESS, IBV_WC_TM_RNDV_INCOMPLETE);
  expect_distinct_names(IBV_WC_SEND, IBV_WC_TSO);
  expect_distinct_names(IBV_WC_RECV, IBV_WC_DRIVER3);
  expect_distinct_names(IBV_WR_RDMA_WRITE, IBV_WR_DRIVER1);
  expect_distinct_names(IBV_QPS_RESET, IBV_QPS_ERR);
  expect_distinct_names(IBV_PORT_NOP, IBV_PORT_ACTIVE_DEFER);
  expect_distinct_names(IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V2);
  expect_distinct_names(IBV_EVENT_CQ_ERR, IBV_EVENT_WQ_FATAL);
  expect_distinct_names(RDMA_CM_EVENT_ADDR_RESOLVED, RDMA_CM_EVENT_TIMEWAIT_EXIT);
  EXPECT_EQ(name_of(static_cast<ibv_wc_status>(31)), "unknown");
}

TEST(verbs_names, reject_reasons) {
  for (int reason = 1; reason <= 33; ++reason) EXPECT_NE(name_of_reject_reason(reason), "unknown");
  EXPECT_EQ(name_of_reject_reason(reject_no_listener), "nobody is listening on that port");
  EXPECT_EQ(name_of_reject_reason(reject_by_peer), "rejected by the peer's program");
  EXPECT_EQ(name_of_reject_reason(-ECONNREFUSED), "unknown");
}

TEST(verbs_host, a_missing_device_is_explained) {
  const auto list = must(device_list::query());
  if (!list.empty()) {
    EXPECT_TRUE(fails(device::open("absent"), errc::no_device, list.names().front()));
    return;
  }
  EXPECT_TRUE(list.names().empty());
  EXPECT_TRUE(fails(device::open("absent"), errc::no_device, "this host has no RDMA device"));
  EXPECT_TRUE(fails(cm_channel::create(), errc::no_device, "this host has no RDMA device"));
  EXPECT_TRUE(fails(cm_channel::create(), errc::no_device, "rdma link add rxe0 type rxe"));
}

TEST(verbs_host, nothing_is_made_from_an_empty_owner) {
  constexpr auto invalid = errc::invalid_argument;
  EXPECT_TRUE(fails(device::borrow({}), invalid));
  EXPECT_TRUE(fails(protection_domain::create({}), invalid));
  EXPECT_TRUE(fails(memory_region::create({}, {}, 0), invalid, "protection domain"));
  EXPECT_TRUE(fails(memory_window::create({}, {}), invalid));
  EXPECT_TRUE(fails(completion_channel::create({}), invalid));
  EXPECT_TRUE(fails(completion_queue::create({}), invalid));
  EXPECT_TRUE(fails(shared_receive_queue::create({}), invalid));
  EXPECT_TRUE(fails(queue_pair::create({}, {}), invalid));
  EXPECT_TRUE(fails(queue_pair::create({}, {}, {}), invalid));
  EXPECT_TRUE(fails(cm_id::create({}), invalid));
}

TEST(verbs_posting, every_drivers_way_to_fail_is_understood) {
  ibv_send_wr first = send_request(1, {});
  ibv_send_wr second = write_request(2, {}, {});
  first.next = &second;
  ibv_send_wr* unposted = nullptr;
  const auto outcome = [&](int status, ibv_send_wr* refused) {
    unposted = &first;
    return detail::post_outcome(status, first, refused, &unposted);
  };

  EXPECT_TRUE(outcome(0, nullptr));
  for (const int status : {ENOMEM, -ENOMEM}) {
    const auto posted = outcome(status, &second);
    ASSERT_TRUE(fails(posted, errc::no_resources, "(write, number 2 in its chain)"));
    EXPECT_EQ(posted.error().system_errno(), ENOMEM);
    EXPECT_EQ(unposted, &second);
  }
  EXPECT_TRUE(fails(outcome(0, &second), errc::io_error, "number 2"));
  EXPECT_EQ(unposted, &second);
  EXPECT_TRUE(fails(outcome(-1, nullptr), errc::io_error, "were queued"));
  EXPECT_EQ(unposted, nullptr);
}

TEST(test_devices, are_parsed_from_pairs) {
  const std::vector<test_device> expected{{"a0", "192.0.2.1"}, {"b1", "2001:db8::1"}};
  EXPECT_EQ(parse_devices(" a0=192.0.2.1  b1=2001:db8::1\n"), expected);
  EXPECT_TRUE(parse_devices("").empty());
  for (const char* text : {"a0", "a0=", "=192.0.2.1"}) {
    EXPECT_THROW(parse_devices(text), std::invalid_argument) << text;
  }
}

}  // namespace
}  // namespace rdmio::test
