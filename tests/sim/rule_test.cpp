// Each rule is broken, and is named; the card also reacts as a real one would.
#include <sys/mman.h>

#include <array>
#include <utility>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

TEST(sim_rule, send_slots_are_freed_only_by_polling) {
  rig r;
  r.connect({.depth = 2});
  const auto write = [&](unsigned flags) {
    return r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote(), flags);
  };
  ASSERT_EQ(write(0), 0);
  ASSERT_EQ(write(IBV_SEND_SIGNALED), 0);
  r.settle();
  EXPECT_EQ(write(0), ENOMEM);
  EXPECT_TRUE(r.broke(rule::send_queue_overrun));
  r.client.wait();
  EXPECT_EQ(write(0), 0);
  EXPECT_EQ(write(0), 0);
}

TEST(sim_rule, receive_queue_overrun) {
  for (const bool shared : {false, true}) {
    rig r;
    r.connect({.depth = 1, .shared_receives = shared});
    ASSERT_EQ(r.server.receive(r.server.at(0, 8)), 0);
    EXPECT_EQ(r.server.receive(r.server.at(8, 8)), ENOMEM);
    EXPECT_TRUE(r.broke(rule::receive_queue_overrun));
    r.client.send(r.client.at(0, 1));
    r.server.wait();
    EXPECT_EQ(r.server.receive(r.server.at(8, 8)), 0);
  }
}

TEST(sim_rule, a_flush_of_unsignalled_requests_overruns_a_small_completion_queue) {
  rig r;
  r.connect({.completions = 2});
  r.net.cut_link("sim0");
  for (int i = 0; i < 3; ++i) r.client.send(r.client.at(0, 1), 0);
  r.client.move_to(IBV_QPS_ERR);
  r.settle();
  EXPECT_TRUE(r.broke(rule::completion_queue_overrun));
  EXPECT_EQ(r.client.async_events(), (std::multiset{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL}));
  ibv_wc wc{};
  EXPECT_LT(ibv_poll_cq(r.client.cq, 1, &wc), 0);
}

TEST(sim_rule, no_receive) {
  rig r;
  r.connect();
  r.client.send(r.client.at(0, 1));
  EXPECT_EQ(r.client.wait().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_TRUE(r.broke(rule::no_receive));
  EXPECT_EQ(r.net.work().rnr_events, 1U);
}

TEST(sim_rule, no_receive_ends_an_iwarp_connection) {
  rig r(profile::iwarp());
  r.connect({.rnr_retries = 7});
  r.client.send(r.client.at(0, 1));
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
  EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(r.server.next_event().type, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_TRUE(r.broke(rule::no_receive));
}

TEST(sim_rule, receive_too_small) {
  rig r;
  r.connect();
  r.server.receive(r.server.at(0, 4));
  r.client.send(r.client.put(0, "12345"));
  EXPECT_EQ(r.server.wait().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(r.client.wait().status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(r.broke(rule::receive_too_small));
}

TEST(sim_rule, bad_local_key) {
  for (const std::string_view words : {"no region", "leaves its region", "another protection"}) {
    rig r;
    r.connect();
    ibv_sge part = r.client.at(words.starts_with("leaves") ? r.client.memory.size() - 1 : 0, 2);
    if (words == "no region") part.lkey = r.client.mr->rkey;
    if (words.starts_with("another")) part = r.server.at(0, 2);
    ASSERT_EQ(r.client.send(part, 0), 0);
    EXPECT_TRUE(r.broke(rule::bad_local_key, words));
    EXPECT_EQ(r.client.wait().status, IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(r.client.state(), IBV_QPS_ERR);
  }
}

TEST(sim_rule, an_iwarp_read_needs_a_remotely_writable_sink) {
  rig r(profile::iwarp());
  r.connect();
  ibv_mr* local = ibv_reg_mr(r.client.pd, r.client.memory.data(), 8, int{IBV_ACCESS_LOCAL_WRITE});
  r.client.post(IBV_WR_RDMA_READ, {r.client.at(0, 0).addr, 8, local->lkey}, r.server.remote());
  EXPECT_TRUE(r.broke(rule::bad_local_key, "REMOTE_WRITE"));
  EXPECT_EQ(r.client.wait().status, IBV_WC_LOC_PROT_ERR);
  ibv_dereg_mr(local);
}

TEST(sim_rule, bad_remote_key) {
  for (const std::string_view words : {"no region", "leaves its region", "lacks REMOTE_WRITE"}) {
    rig r;
    r.connect();
    ibv_mr* read_only =
        ibv_reg_mr(r.server.pd, r.server.memory.data(), 8, int{IBV_ACCESS_REMOTE_READ});
    target where = r.server.remote(words.starts_with("leaves") ? r.server.memory.size() - 1 : 0);
    if (words == "no region") where.key = r.server.mr->lkey;
    if (words.starts_with("lacks")) where.key = read_only->rkey;
    r.client.post(IBV_WR_RDMA_WRITE, r.client.put(0, "xx"), where);
    EXPECT_EQ(r.client.wait().status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(r.broke(rule::bad_remote_key, words));
    EXPECT_EQ(r.server.memory, std::vector<char>(r.server.memory.size()));
    EXPECT_EQ(r.server.async_events(), std::multiset{IBV_EVENT_QP_ACCESS_ERR});
    EXPECT_EQ(r.server.state(), IBV_QPS_ERR);
    ibv_dereg_mr(read_only);
  }
}

TEST(sim_rule, a_window_grants_only_its_own_bytes_and_rights_while_it_is_bound) {
  for (const std::string_view words :
       {"leaves its window", "does not grant", "no region or bound", "another queue pair"}) {
    rig r;
    r.connect();
    side other_client;
    side other_server;
    ibv_mw* window = ibv_alloc_mw(r.server.pd, IBV_MW_TYPE_2);
    target where = r.server.bind(
        window, 64, words.starts_with("does") ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
    ASSERT_EQ(r.server.wait().opcode, IBV_WC_BIND_MW);
    const side* writer = &r.client;
    if (words.starts_with("leaves")) where.address += 15;
    if (words.starts_with("no")) {
      r.server.post(IBV_WR_LOCAL_INV, {}, where);
      ASSERT_EQ(r.server.wait().opcode, IBV_WC_LOCAL_INV);
    }
    if (words.starts_with("another")) {
      r.resolve(other_client);
      other_client.build({});
      rdma_connect(other_client.id, nullptr);
      other_server.id = r.listener.next_event().id;
      ibv_qp_init_attr attr{nullptr, r.server.cq, r.server.cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC,
                            0};
      ASSERT_EQ(rdma_create_qp(other_server.id, r.server.pd, &attr), 0);
      rdma_accept(other_server.id, nullptr);
      other_client.next_event();
      writer = &other_client;
    }
    writer->post(IBV_WR_RDMA_WRITE, writer->at(0, 2), where);
    EXPECT_EQ(writer->wait().status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(r.broke(rule::bad_remote_key, words));
    ibv_dealloc_mw(window);
  }
}

TEST(sim_rule, bad_window) {
  rig r;
  r.connect();
  ibv_mw* window = ibv_alloc_mw(r.server.pd, IBV_MW_TYPE_2);
  r.server.bind(window, 0, IBV_ACCESS_REMOTE_READ);
  r.server.bind(window, 0, IBV_ACCESS_REMOTE_READ);
  EXPECT_EQ(r.server.wait().status, IBV_WC_SUCCESS);
  EXPECT_EQ(r.server.wait().status, IBV_WC_MW_BIND_ERR);
  EXPECT_TRUE(r.broke(rule::bad_window, "still bound"));
  EXPECT_EQ(ibv_dereg_mr(r.server.mr), EBUSY);
  EXPECT_TRUE(r.broke(rule::destruction_order));
  ibv_dealloc_mw(window);
}

TEST(sim_rule, bad_request) {
  rig r(profile::iwarp());
  r.connect({.sges = 2, .inline_size = 8});
  const auto refused = [&](ibv_wr_opcode opcode, int entries, unsigned flags, int error,
                           std::string_view words) {
    std::array parts{r.client.at(0, 8), r.client.at(8, 8), r.client.at(16, 8)};
    ibv_send_wr request{};
    request.opcode = opcode;
    request.sg_list = parts.data();
    request.num_sge = entries;
    request.send_flags = flags;
    EXPECT_EQ(r.client.post(request), -error) << words;
    EXPECT_TRUE(r.broke(rule::bad_request, words));
  };
  refused(IBV_WR_SEND, 3, 0, ENOMEM, "3 scatter-gather entries");
  refused(IBV_WR_SEND, 0, 0, EINVAL, "needs a scatter-gather entry");
  refused(IBV_WR_SEND, 2, IBV_SEND_INLINE, ENOMEM, "16 inline bytes");
  refused(IBV_WR_RDMA_READ, 1, IBV_SEND_INLINE, EINVAL, "only a SEND or WRITE");
  refused(IBV_WR_RDMA_READ, 2, 0, EINVAL, "one buffer");
  refused(IBV_WR_RDMA_READ, 1, IBV_SEND_FENCE, EINVAL, "fenced");
  refused(IBV_WR_SEND_WITH_IMM, 1, 0, EINVAL, "no immediate");
  refused(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0, EINVAL, "no atomics");
  refused(IBV_WR_LOCAL_INV, 0, 0, EINVAL, "no memory windows");
}

TEST(sim_rule, a_misaligned_atomic) {
  rig r;
  r.connect();
  r.client.post(IBV_WR_ATOMIC_FETCH_AND_ADD, r.client.at(0, 8), r.server.remote(4));
  EXPECT_EQ(r.client.wait().status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(r.broke(rule::bad_request, "alignment"));
}

TEST(sim_rule, message_too_large_for_either_end) {
  for (const bool own_limit : {true, false}) {
    auto devices = two_devices({});
    devices[own_limit ? 1 : 0].profile.max_message_size = 4096;
    rig r({.devices = devices});
    r.connect();
    ASSERT_EQ(r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 4097), r.server.remote()), 0);
    EXPECT_EQ(r.client.wait().status, own_limit ? IBV_WC_LOC_LEN_ERR : IBV_WC_REM_INV_REQ_ERR);
    EXPECT_TRUE(r.broke(rule::message_too_large));
  }
}

TEST(sim_rule, a_read_depth_of_zero_or_above_a_limit) {
  rig r;
  r.request({.reads = 0});
  r.server.build({});
  for (const std::uint8_t depth : std::array<std::uint8_t, 2>{17, 1}) {
    auto param = parameters({.reads = depth});
    EXPECT_EQ(errno_of(rdma_accept(r.server.id, &param)), EINVAL);
    EXPECT_TRUE(r.broke(rule::read_depth, depth == 1 ? "peer's" : "card's 16"));
  }
  rdma_accept(r.server.id, nullptr);
  r.client.next_event();
  r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 1), r.server.remote());
  EXPECT_TRUE(r.broke(rule::read_depth, "is 0"));
  EXPECT_EQ(r.client.wait().status, IBV_WC_LOC_QP_OP_ERR);
}

TEST(sim_rule, more_reads_than_the_peer_has_resources_for) {
  const auto overwhelms = [](std::uint8_t depth) {
    return outcomes([depth](std::uint64_t seed) {
      rig r(profile::connectx(), seed);
      r.connect_by_hand({.reads = depth});
      for (int i = 0; i < 4; ++i)
        r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 1), r.server.remote());
      r.settle();
      return static_cast<bool>(r.broke(rule::read_depth));
    });
  };
  EXPECT_TRUE(overwhelms(4).contains(true));
  EXPECT_EQ(overwhelms(1), never);
}

TEST(sim_rule, client_sends_first) {
  rig r(profile::iwarp());
  r.connect();
  r.server.post(IBV_WR_RDMA_WRITE, r.server.at(0, 1), r.client.remote());
  EXPECT_TRUE(r.broke(rule::client_sends_first));
}

TEST(sim_rule, a_changed_send_buffer) {
  for (const std::uint32_t size : {1U, 1U << 20}) {
    rig r;
    r.connect({.memory = size});
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, size), r.server.remote(), IBV_SEND_SIGNALED, 7);
    r.client.memory.back() = 'x';
    r.client.wait();
    EXPECT_TRUE(r.broke(rule::buffer_changed, "send buffer of request 7"));
    EXPECT_EQ(r.server.memory.back(), 'x') << "the card reads late";
  }
}

TEST(sim_rule, a_changed_receive_buffer) {
  rig r;
  r.connect();
  r.server.receive(r.server.at(0, 4096));
  r.server.put(0, "reused");
  r.client.send(r.client.at(0, 1));
  r.server.wait();
  EXPECT_TRUE(r.broke(rule::buffer_changed, "receive buffer"));
}

TEST(sim_rule, an_unmapped_buffer) {
  rig r;
  constexpr std::uint32_t size = 1 << 20;
  r.connect({.memory = size});
  void* pages = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ibv_mr* region = ibv_reg_mr(r.client.pd, pages, size, 0);
  const ibv_sge part{reinterpret_cast<std::uintptr_t>(pages), size, region->lkey};
  r.client.post(IBV_WR_RDMA_WRITE, part, r.server.remote());
  munmap(pages, size);
  EXPECT_EQ(r.client.wait().status, IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(r.broke(rule::buffer_changed, "unmapped"));
  ibv_dereg_mr(region);
}

TEST(sim_rule, iwarp_reads_a_large_unsignalled_buffer_after_a_later_completion) {
  for (const unsigned flags : {0U, unsigned{IBV_SEND_SIGNALED}}) {
    rig r(profile::iwarp());
    r.connect();
    r.net.cut_link("sim0");
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 4096), r.server.remote(), flags);
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(8192, 1), r.server.remote());
    r.client.wait();
    r.client.put(0, "reused");
    r.net.restore_link("sim0");
    r.settle();
    EXPECT_EQ(r.broke(rule::buffer_changed), flags == 0);
  }
}

TEST(sim_rule, region_in_use) {
  for (const bool shared : {false, true}) {
    rig r;
    r.connect({.shared_receives = shared});
    r.server.receive(r.server.at(0, 8));
    ibv_dereg_mr(std::exchange(r.server.mr, nullptr));
    r.client.send(r.client.put(0, "late"));
    EXPECT_EQ(r.server.wait().status, IBV_WC_LOC_PROT_ERR);
    EXPECT_TRUE(r.broke(rule::region_in_use));
    EXPECT_EQ(r.server.memory[0], 0);
  }
}

TEST(sim_rule, wrong_state) {
  rig r;
  r.client.build({});
  EXPECT_EQ(r.client.receive(r.client.at(0, 1)), EINVAL);
  EXPECT_TRUE(r.broke(rule::wrong_state, "ibv_post_recv"));
  EXPECT_EQ(r.client.send(r.client.at(0, 1)), EINVAL);
  EXPECT_TRUE(r.broke(rule::wrong_state, "ibv_post_send"));
}

TEST(sim_rule, bad_attributes) {
  rig r;
  r.client.build({});
  EXPECT_EQ(r.client.move_to(IBV_QPS_RTS), EINVAL);
  EXPECT_TRUE(r.broke(rule::bad_attributes, "from RESET to RTS: there is no such"));
  EXPECT_EQ(r.client.move_to(IBV_QPS_INIT), EINVAL);
  EXPECT_TRUE(r.broke(rule::bad_attributes, "the mask lacks"));

  r.resolve(r.server);
  ibv_qp_init_attr attr{nullptr, r.client.cq, r.client.cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
  EXPECT_EQ(errno_of(rdma_create_qp(r.server.id, r.client.pd, &attr)), EINVAL);
  EXPECT_TRUE(r.broke(rule::bad_attributes, "id's own context"));
  auto param = parameters({}, std::string_view(r.client.memory.data(), 57));
  EXPECT_EQ(errno_of(rdma_connect(r.server.id, &param)), EINVAL);
  EXPECT_TRUE(r.broke(rule::bad_attributes, "57 bytes of private data"));
}

TEST(sim_rule, a_hole_in_the_gid_table_is_no_source) {
  rig r;
  EXPECT_THROW(r.connect_by_hand({.gid_index = 2}), std::runtime_error);
  EXPECT_TRUE(r.broke(rule::bad_attributes, "GID index"));
}

TEST(sim_rule, unequal_mtus_hit_only_larger_messages) {
  rig r;
  r.connect_by_hand({.mtu = IBV_MTU_1024});
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 256), r.server.remote());
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 257), r.server.remote());
  EXPECT_EQ(r.client.wait().status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(r.broke(rule::path_mismatch, "MTU"));
}

TEST(sim_rule, a_wrong_sequence_number_or_roce_version_gets_no_answer) {
  for (const auto& [settings, words] : {std::pair{hand_settings{.send_psn = 101}, "sequence"},
                                        std::pair{hand_settings{.gid_index = 3}, "versions"}}) {
    rig r;
    r.connect_by_hand(settings);
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote());
    EXPECT_EQ(r.client.wait().status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(r.broke(rule::path_mismatch, words));
  }
}

}  // namespace
}  // namespace rdmio::sim::test
