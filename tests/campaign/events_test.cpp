// Raises every asynchronous and connection-manager event, through the simulator's insides.
#include <rdmio/verbs/names.hpp>

#include "campaign/rig.hpp"
#include "sim/cm.hpp"
#include "sim/completion.hpp"
#include "sim/device.hpp"
#include "sim/queue_pair.hpp"
#include "transport/rdma/completion_poller.hpp"

namespace rdmio::campaign {
namespace {

template <class Object, class Action>
void on_the_clients(Action action) {
  const sim::world_lock lock;
  sim::world& world = *lock.get();
  for (Object* each : world.all<Object>()) {
    if (each->home == &world.cards[1]) action(world, *each);
  }
}

/// What the connection makes of an event.
struct effect {
  std::optional<errc> failure = std::nullopt;
  bool replaces_path = false;
};

constexpr effect replaces_path{.replaces_path = true};

effect raise(ibv_event_type type) {
  const auto about_it = [type](sim::world& world, auto& subject) {
    sim::raise_event(world, subject.context, subject, type);
  };
  switch (type) {
    case IBV_EVENT_CQ_ERR: on_the_clients<sim::completion_queue>(about_it); return replaces_path;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: {
      effect expected;
      on_the_clients<sim::shared_queue>([&](sim::world& world, sim::shared_queue& queue) {
        about_it(world, queue);
        if (type == IBV_EVENT_SRQ_ERR) expected = replaces_path;
      });
      return expected;
    }
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      on_the_clients<sim::queue_pair>([&](sim::world& world, sim::queue_pair& pair) {
        about_it(world, pair);
        sim::fail_queue_pair(world, pair);
      });
      return replaces_path;
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: on_the_clients<sim::queue_pair>(about_it); return {};
    default:
      on_the_clients<sim::queue_pair>([type](sim::world& world, const sim::queue_pair& pair) {
        sim::raise_event(world, *pair.home, type);
      });
      return type == IBV_EVENT_DEVICE_FATAL ? effect{errc::no_device} : effect();
  }
}

effect raise(rdma_cm_event_type type) {
  bool on_iwarp = false;
  on_the_clients<sim::connection_id>([&](sim::world& world, sim::connection_id& id) {
    on_iwarp = id.home->iwarp();
    if (id.state != sim::cm_state::listening) sim::queue_event(world, {.id = &id, .type = type});
  });
  switch (type) {
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return {errc::no_device};
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_DISCONNECTED: return on_iwarp ? replaces_path : effect{errc::peer_lost};
    default: return {};
  }
}

template <class Event>
void survives_or_reports(Event type, const connection_options& options = {}) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(std::string(verbs::name_of(type)) + " on " + name);
    rig ends(card);
    ASSERT_OK(ends.open(options));
    ends.scene.run_for(10ms);
    const auto [expected, replaces] = raise(type);
    ends.scene.run_for(10ms);
    ASSERT_EQ(ends.client.is_open(), !expected);
    EXPECT_EQ(ends.client.stats().failovers, replaces ? 1U : 0U);
    if (expected) {
      EXPECT_FAILS(ends.run(ends.client.closed()), *expected);
      EXPECT_FAILS(ends.run(ends.server.closed()), errc::peer_lost);
      ends.drop();
      ASSERT_OK(ends.open(options));
    }
    EXPECT_OK(ends.exchange());
  }
}

TEST(events, of_the_card_are_survived_or_reported) {
  for (int number = 0; number <= IBV_EVENT_GID_CHANGE; ++number) {
    for (const bool shared : {false, true})
      survives_or_reports(static_cast<ibv_event_type>(number), {.shared_receives = shared});
  }
}

TEST(events, of_the_connection_manager_are_survived_or_reported) {
  for (int number = 0; number <= RDMA_CM_EVENT_TIMEWAIT_EXIT; ++number) {
    // Only a listener gets the first, and librdmacm turns the second into ESTABLISHED.
    if (number == RDMA_CM_EVENT_CONNECT_REQUEST || number == RDMA_CM_EVENT_CONNECT_RESPONSE)
      continue;
    survives_or_reports(static_cast<rdma_cm_event_type>(number));
  }
}

TEST(events, a_send_that_meets_a_reset_on_iwarp_costs_only_the_path) {
  rig ends(sim::profile::iwarp());
  ASSERT_OK(ends.open());
  ends.scene.run_for(10ms);
  on_the_clients<sim::queue_pair>([](sim::world& world, sim::queue_pair& pair) {
    // Soft-iWARP reports this before the flush, and before the disconnect.
    sim::send_request refused;
    refused.wr_id = detail::work_id{0, detail::work_kind::send}.encode();
    refused.opcode = IBV_WR_SEND;
    sim::complete_send(world, pair, refused, IBV_WC_LOC_QP_OP_ERR);
    sim::fail_queue_pair(world, pair);
  });
  EXPECT_OK(ends.exchange());
}

TEST(events, a_shared_receive_queue_that_fails_is_named) {
  std::string told;
  rig ends({}, {.log = [&told](const log_record& entry) { told += entry.text; }});
  ASSERT_OK(ends.open({.shared_receives = true}));
  raise(IBV_EVENT_SRQ_ERR);
  ends.scene.run_for(10ms);
  EXPECT_OK(ends.exchange());
  EXPECT_TRUE(told.contains("new queue pair (the shared receive queue has failed)")) << told;
}

TEST(events, a_port_that_stays_down_is_named_whatever_other_ports_do) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends(card);
    ASSERT_OK(ends.open());
    ends.fabric().port_down("sim1");
    on_the_clients<sim::queue_pair>([](sim::world& world, const sim::queue_pair& pair) {
      sim::raise_event(world, *pair.home, IBV_EVENT_PORT_ERR, 2);
    });
    EXPECT_FAILS(ends.run(ends.client.closed()), errc::peer_lost, "this end's port is down");
  }
}

TEST(events, a_port_that_soon_comes_back_costs_nothing) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends(card);
    ASSERT_OK(ends.open());
    ends.fabric().port_down("sim1");
    ASSERT_OK(ends.client.try_send("into the dark"));
    ends.scene.run_for(1s);
    ends.fabric().port_up("sim1");
    EXPECT_OK(ends.run(ends.client.flush()));
  }
}

TEST(events, removing_the_device_ends_its_listener) {
  rig ends;
  ASSERT_OK(ends.open());
  ends.fabric().remove("sim0");
  EXPECT_FAILS(ends.scene.loop_at(0).run(ends.door.accept().timeout(1s)), errc::no_device);
  EXPECT_FAILS(ends.run(ends.server.closed()), errc::no_device, "removed");
}

}  // namespace
}  // namespace rdmio::campaign
