// Correct programs get correct results.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

TEST(sim_transfer, messages_arrive_whole_and_in_order_on_every_profile) {
  for (const profile& each : all_profiles()) {
    for (std::uint64_t seed = 1; seed <= 30; ++seed) {
      rig r(each, seed);
      r.connect();
      const auto message = [](std::size_t i) { return std::string(1 + 290 * i, char('a' + i)); };
      for (std::size_t i = 0; i < 8; ++i) r.server.receive(r.server.at(i * 2048, 2048), i);
      for (std::size_t i = 0; i < 8; ++i) {
        r.client.send(r.client.put(i * 2048, message(i)), i == 7 ? IBV_SEND_SIGNALED : 0);
      }
      for (std::size_t i = 0; i < 8; ++i) {
        const ibv_wc wc = r.server.wait();
        ASSERT_EQ(wc.wr_id, i);
        ASSERT_EQ(r.server.text(i * 2048, wc.byte_len), message(i));
      }
      EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
      EXPECT_FALSE(r.client.poll());
    }
  }
}

TEST(sim_transfer, gathers_scatters_and_counts) {
  rig r;
  r.connect({.sges = 3, .inline_size = 16});
  std::array into{r.server.at(0, 2), r.server.at(10, 0), r.server.at(20, 20)};
  ibv_recv_wr receive{1, nullptr, into.data(), 3};
  ibv_recv_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_recv(r.server.qp, &receive, &bad), 0);
  r.server.receive(r.server.at(100, 0));

  std::array from{r.client.put(0, "gath"), r.client.put(50, "ered, scattered")};
  ibv_sge small = r.client.put(200, "inline");
  ibv_send_wr second{};
  second.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  second.sg_list = &small;
  second.num_sge = 1;
  second.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
  second.imm_data = 42;
  second.wr.rdma = {r.server.remote(300).address, r.server.mr->rkey};
  ibv_send_wr first{};
  first.opcode = IBV_WR_SEND;
  first.sg_list = from.data();
  first.num_sge = 2;
  first.next = &second;
  ASSERT_EQ(r.client.post(first), 0);
  r.client.put(200, "reused");

  EXPECT_EQ(r.server.wait().byte_len, 19U);
  EXPECT_EQ(r.server.text(0, 2) + r.server.text(20, 17), "gathered, scattered");
  const ibv_wc wc = r.server.wait();
  EXPECT_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(wc.imm_data, 42U);
  EXPECT_EQ(r.server.text(300, 6), "inline");
  EXPECT_EQ(r.net.work(),
            (work_counts{
                .work_requests = 2, .signalled = 1, .inlined = 1, .doorbells = 1, .receives = 2}));
}

TEST(sim_transfer, a_message_of_64_mib) {
  constexpr std::uint32_t size = 64 << 20;
  rig r;
  r.connect({.memory = size});
  for (std::size_t i = 0; i < size; i += 4099) r.client.memory[i] = static_cast<char>(i);
  r.server.receive(r.server.at(0, size));
  r.client.send(r.client.at(0, size));
  EXPECT_EQ(r.server.wait().byte_len, size);
  EXPECT_TRUE(r.server.memory == r.client.memory);
}

TEST(sim_transfer, queue_pairs_connect_by_gid_and_by_lid) {
  for (const profile& each : {profile::connectx(), profile::minimal()}) {
    rig r(each);
    r.connect_by_hand();
    r.server.put(0, "by hand");
    r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 7), r.server.remote());
    EXPECT_EQ(r.client.wait().byte_len, 7U);
    EXPECT_EQ(r.client.text(0, 7), "by hand");
  }
}

TEST(sim_transfer, a_send_can_invalidate_a_window) {
  rig r;
  r.connect();
  ibv_mw* window = ibv_alloc_mw(r.server.pd, IBV_MW_TYPE_2);
  const target where = r.server.bind(window, 64, IBV_ACCESS_REMOTE_WRITE);
  r.server.wait();
  r.server.receive(r.server.at(0, 8));
  r.client.post(IBV_WR_RDMA_WRITE, r.client.put(0, "0123456789abcdef"), where);
  r.client.post(IBV_WR_SEND_WITH_INV, r.client.at(0, 1), where);
  EXPECT_EQ(r.server.wait().invalidated_rkey, where.key);
  EXPECT_EQ(r.server.text(64, 16), "0123456789abcdef");
  r.server.bind(window, 0, IBV_ACCESS_REMOTE_READ);
  EXPECT_EQ(r.server.wait().status, IBV_WC_SUCCESS);
  ibv_dealloc_mw(window);
}

TEST(sim_transfer, a_dma_buf_is_any_mappable_descriptor) {
  rig r;
  r.connect({.inline_size = 16});
  const int fd = memfd_create("device memory", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(fd, 16384), 0);
  EXPECT_EQ(ibv_reg_dmabuf_mr(r.server.pd, 100, 64, 0, fd, all_access), nullptr) << "page offset";
  EXPECT_EQ(ibv_reg_dmabuf_mr(r.server.pd, 0, 16385, 0, fd, all_access), nullptr) << "too long";
  ibv_mr* region = ibv_reg_dmabuf_mr(r.server.pd, 100, 64, 0x10000 + 100, fd, all_access);
  ASSERT_NE(region, nullptr);

  r.client.post(IBV_WR_RDMA_WRITE, r.client.put(0, "gpu"), {0x10000 + 110, region->rkey});
  r.client.wait();
  std::string stored(3, ' ');
  EXPECT_EQ(pread(fd, stored.data(), 3, 110), 3);
  EXPECT_NE(stored, "gpu") << "a write is posted until the card reads that memory";
  r.client.post(IBV_WR_RDMA_READ, r.client.at(8, 1), {0x10000 + 100, region->rkey});
  r.client.wait();
  EXPECT_EQ(pread(fd, stored.data(), 3, 110), 3);
  EXPECT_EQ(stored, "gpu");
  EXPECT_EQ(r.server.send({0x10000 + 110, 3, region->lkey}, IBV_SEND_INLINE), EINVAL);
  EXPECT_TRUE(r.broke(rule::bad_request, "device memory"));
  ibv_dereg_mr(region);
  close(fd);
}

TEST(sim_transfer, optional_features_are_refused_where_missing) {
  rig r(profile::iwarp());
  r.client.build({});
  const auto refusal = [](const void* created) { return created == nullptr ? errno : 0; };
  ibv_srq_init_attr shared{nullptr, {1, 1, 0}};
  EXPECT_EQ(refusal(ibv_create_srq(r.client.pd, &shared)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_alloc_mw(r.client.pd, IBV_MW_TYPE_2)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_reg_dmabuf_mr(r.client.pd, 0, 1, 0, 0, 0)), EOPNOTSUPP);
  EXPECT_EQ(ibv_resize_cq(r.client.cq, 128), EOPNOTSUPP);
}

TEST(sim_transfer, registration_checks_rights_and_mappings) {
  rig r;
  r.client.build({});
  const auto refusal = [&](void* start, std::size_t length, int access) {
    return ibv_reg_mr(r.client.pd, start, length, access) == nullptr ? errno : 0;
  };
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(refusal(page, 0, 0), EINVAL);
  EXPECT_EQ(refusal(page, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(refusal(page, 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  munmap(page, 4096);
  EXPECT_EQ(refusal(page, 1, 0), EFAULT);
}

TEST(sim_transfer, descriptors_are_readable_exactly_while_an_event_is_pending) {
  rig r;
  r.connect();
  EXPECT_FALSE(readable(r.client.events->fd));
  ibv_req_notify_cq(r.client.cq, 0);
  EXPECT_FALSE(readable(r.client.channel->fd));
  for (int i = 0; i < 2; ++i)
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote());
  r.settle();
  ASSERT_TRUE(readable(r.client.channel->fd));
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(r.client.channel, &cq, &context), 0);
  ibv_ack_cq_events(cq, 1);
  EXPECT_EQ(context, &r.client);
  EXPECT_FALSE(readable(r.client.channel->fd)) << "arming is good for one event";
}

}  // namespace
}  // namespace rdmio::sim::test
