#include <thread>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

TEST(sim_threads, objects_come_and_go_on_another_thread_under_traffic) {
  rig r;
  r.connect();
  const object_counts before = r.net.live();
  std::thread other([&] {
    std::vector<char> bytes(64);
    for (int i = 0; i < 2000; ++i) ibv_dereg_mr(ibv_reg_mr(r.client.pd, bytes.data(), 64, 0));
  });
  for (int i = 0; i < 2000; ++i) {
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 64), r.server.remote());
    EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
  }
  other.join();
  EXPECT_EQ(r.net.live(), before);
}

}  // namespace
}  // namespace rdmio::sim::test
