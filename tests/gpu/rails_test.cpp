// GPU memory on several pairs of simulated cards.

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "campaign/hosts.hpp"
#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_gpus.hpp"
#include "gpu/gpu_buffers.hpp"
#include "memory/gpu/pci_distance.hpp"

namespace rdmio::campaign {
namespace {

namespace fs = std::filesystem;
using detail::pci_distance;
using test::on_gpu;
using test::text_of;

/// A sysfs with two sockets. GPU 0 shares a switch with card 2 of each host, and GPU 1 with card 3.
class gpu_rails : public testing::Test {
 protected:
  gpu_rails() {
    fs::create_directories(by_address_);
    add("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0", 0, "0000:03:00.0");
    add("pci0000:80/0000:80:01.0/0000:81:00.0/0000:82:00.0/0000:83:00.0", 1, "0000:83:00.0");
    add("pci0000:40/0000:40:01.0/0000:41:00.0", 0, "card0/device");
    add("pci0000:00/0000:00:02.0/0000:09:00.0", 0, "card1/device");
    add("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:01.0/0000:04:00.0", 0, "card2/device");
    add("pci0000:80/0000:80:01.0/0000:81:00.0/0000:82:01.0/0000:84:00.0", 1, "card3/device");
    fake_cuda_reset();
    fake_cuda_set("0.pci=0000:03:00.0,1.pci=0000:83:00.0");
  }
  void TearDown() override {
    detail::pci_devices = real_devices_;
    fs::remove_all(root_);
  }

  std::vector<sim::device> cards(const sim::profile& kind) const {
    std::vector all = cards_of_two_hosts(4, kind);
    for (sim::device& each : all) each.sysfs_folder = by_address_ / ("card" + each.name.substr(1));
    return all;
  }

  fs::path root_ = fs::temp_directory_path() / ("rdmio-sysfs-" + std::to_string(::getpid()));
  fs::path by_address_ = root_ / "links";

 private:
  void add(const char* place, int node, const char* link) const {
    fs::create_directories(root_ / place);
    std::ofstream(root_ / place / "numa_node") << node;
    fs::create_directories((by_address_ / link).parent_path());
    fs::create_directory_symlink(root_ / place, by_address_ / link);
  }

  const char* real_devices_ = std::exchange(detail::pci_devices, by_address_.c_str());
};

class hosts_with_gpus : public hosts {
 public:
  explicit hosts_with_gpus(const std::vector<sim::device>& cards) : hosts(cards) {
    open();
    warm_up();
  }

  /// The last digits of the client's cards that `work` moves bytes over.
  template <class Work>
  std::string cards_used_by(Work work) {
    const std::vector<rail_stats> before = client.rails();
    work();
    scene.run_for(1ms);
    std::string used;
    for (std::size_t i = 0; i < before.size(); ++i) {
      if (client.rails()[i].bytes - before[i].bytes > large / 8) used += before[i].device.back();
    }
    std::ranges::sort(used);
    return used;
  }

 private:
  test::fake_gpus gpus_{fabric()};
};

TEST_F(gpu_rails, distance_follows_the_pci_tree) {
  const auto from_gpu_0 = [this](const char* card) {
    return detail::distance_between(by_address_ / card,
                                    {.name = {}, .pci_address = "0000:03:00.0"});
  };
  EXPECT_EQ(from_gpu_0("card0"), pci_distance::same_socket);
  EXPECT_EQ(from_gpu_0("card1"), pci_distance::same_socket);
  EXPECT_EQ(from_gpu_0("card2"), pci_distance::same_switch);
  EXPECT_EQ(from_gpu_0("card3"), pci_distance::further);
  EXPECT_EQ(from_gpu_0("none"), pci_distance::further);
}

TEST_F(gpu_rails, the_cards_nearest_to_the_gpu_at_either_end_are_used) {
  hosts_with_gpus ends(cards(on_time(sim::profile::connectx())));
  const std::string content = pattern(large);
  const memory first = on_gpu(content, 0);
  const memory second = on_gpu(std::string(large, '.'), 1);
  const window far = ends.offer(second, rights::read_write);
  const auto write = [&](memory_view from, const remote_window& to) {
    // The first opens the rails for bulk data.
    EXPECT_OK(ends.finish(ends.client.write(from, to)));
    return ends.cards_used_by([&] { EXPECT_OK(ends.finish(ends.client.write(from, to))); });
  };
  EXPECT_EQ(write(ends.here, ends.remote()), "0123");
  EXPECT_EQ(write(first, ends.remote()), "2");
  EXPECT_EQ(write(ends.here, far.remote()), "3");
  EXPECT_EQ(write(first, far.remote()), "23");
  EXPECT_TRUE(text_of(second) == content);
  EXPECT_EQ(ends.cards_used_by([&] {
    ends.server.send(second).then([](const result<>& sent) { EXPECT_OK(sent); });
    EXPECT_OK(ends.finish(ends.client.receive_into(ends.here)));
  }),
            "3");

  ends.fabric().port_down("c2");
  ends.scene.run_for(100ms);
  EXPECT_EQ(write(first, ends.remote()), "01");
}

TEST_F(gpu_rails, a_nearest_card_that_cannot_reach_the_gpu_holds_nothing_up) {
  fake_cuda_set("dma_buf=0");
  hosts_with_gpus ends(cards(on_time(sim::profile::connectx())));
  const memory source = on_gpu(pattern(large));
  for (int round = 0; round < 3; ++round) {
    const duration start = ends.scene.now();
    ASSERT_OK(ends.finish(ends.client.write(source, ends.remote())));
    EXPECT_LT(ends.scene.now() - start, 50ms);
  }
  EXPECT_TRUE(holds(ends.there, pattern(large)));
}

TEST_F(gpu_rails, transfers_outlive_any_card_and_then_all_of_them) {
  for (const char* const driver : {"dma_buf=1", "dma_buf=0"}) {
    fake_cuda_set(driver);
    hosts_with_gpus ends(cards(on_time(sim::profile::connectx())));
    const memory here = on_gpu(std::string(large, '.'));
    const memory there = on_gpu(std::string(2 * large, '.'));
    const window far = ends.offer(there.view(large), rights::read_write);
    std::size_t seed = 0;
    for (const char* const victim : {"c2", "s0", "c1", "s3"}) {
      const std::string content = pattern(large, ++seed);
      const memory source = on_gpu(content);
      const auto expect_success = [](const auto& outcome) { EXPECT_OK(outcome); };
      std::optional<std::size_t> received;
      ends.server.receive_into(there.view(0, large)).then([&](const result<std::size_t>& size) {
        received = size.value();
      });
      ends.client.send(source).then(expect_success);
      ends.client.write(source, far.remote()).then(expect_success);
      ends.scene.run_for(seed * 60us);
      ends.fabric().port_down(victim);
      ASSERT_OK(ends.finish(ends.client.read(here, far.remote())));
      ends.scene.run_until([&] { return received.has_value(); }, 1min);
      EXPECT_TRUE(text_of(there) == content + content) << driver << victim;
      EXPECT_TRUE(text_of(here) == content) << driver << victim;
    }
    EXPECT_EQ(ends.client.transport().kind, transport_kind::tcp);
  }
}

}  // namespace
}  // namespace rdmio::campaign
