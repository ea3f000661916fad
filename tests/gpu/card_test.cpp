// The simulated card on the fake driver's memory.
#include "gpu/fake_fixture.hpp"
#include "gpu/fake_gpus.hpp"
#include "sim/rig.hpp"

namespace rdmio::test {
namespace {

using sim::test::all_access;
using gpu_card = fake_fixture;
using card_region = std::unique_ptr<ibv_mr, int (*)(ibv_mr*)>;

/// The server has a slice of a GPU's memory registered.
struct card_scene : sim::test::rig {
  explicit card_scene(bool by_dma_buf, const char* settings = "")
      : rig(sim::profile{.peer_memory = !by_dma_buf}) {
    fake_cuda_set(settings);
    owner = detail::gpu::open(0).value();
    memory = owner->allocate(65536).value();
    slice = memory->bytes.subspan(5000, 20000);
    connect({.sges = 2, .inline_size = 16});
    if (by_dma_buf) {
      const auto exported = owner->export_dmabuf(slice).value();
      region.reset(ibv_reg_dmabuf_mr(server.pd, exported.offset, slice.size(), address(),
                                     exported.file.get(), all_access));
    } else {
      region.reset(ibv_reg_mr(server.pd, slice.data(), slice.size(), all_access));
    }
    sim::test::require(region != nullptr, "registering GPU memory");
  }

  std::uint64_t address() const { return cuda::address_of(slice.data()); }

  void write(std::string_view text) {
    client.post(IBV_WR_RDMA_WRITE, client.put(0, text), {address(), region->rkey});
    EXPECT_EQ(client.wait().status, IBV_WC_SUCCESS);
    settle();
  }

  /// Into 8 bytes of the host's, and then the GPU's.
  void send(std::string_view text) {
    std::array parts{server.at(0, 8), ibv_sge{address(), 1000, region->lkey}};
    ibv_recv_wr request{0, nullptr, parts.data(), 2};
    ibv_recv_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_recv(server.qp, &request, &bad), 0);
    client.send(client.put(0, text));
    client.wait();
    server.wait();
  }

  fake_gpus gpus{net};
  detail::gpu* owner = nullptr;
  std::unique_ptr<detail::gpu_pages> memory;
  std::span<std::byte> slice;
  card_region region{nullptr, ibv_dereg_mr};
};

TEST_F(gpu_card, a_write_shows_only_after_a_read_or_a_flush_of_that_gpu) {
  for (const bool by_dma_buf : {true, false}) {
    card_scene scene(by_dma_buf);
    put(scene.slice, "old");
    scene.write("new");
    EXPECT_OK(detail::gpu::open(1).value()->flush_card_writes());
    EXPECT_EQ(get(scene.slice.first(3)), "old");
    EXPECT_OK(scene.owner->flush_card_writes());
    EXPECT_EQ(get(scene.slice.first(3)), "new");

    put(scene.slice.last(3), "end");
    scene.write("one");
    scene.client.post(IBV_WR_RDMA_READ, scene.client.at(100, 3),
                      {scene.address() + scene.slice.size() - 3, scene.region->rkey});
    scene.client.wait();
    EXPECT_EQ(scene.client.text(100, 3), "end");
    EXPECT_EQ(get(scene.slice.first(3)), "one");
  }
}

TEST_F(gpu_card, a_gpu_that_orders_writes_needs_no_flush) {
  for (const bool by_dma_buf : {true, false}) {
    card_scene scene(by_dma_buf, "ordering=100");
    EXPECT_TRUE(scene.owner->facts().orders_card_writes);
    scene.write("new");
    EXPECT_EQ(peek(scene.slice.first(3)), "new");
  }
}

TEST_F(gpu_card, only_the_gpus_part_of_a_scattered_message_waits) {
  card_scene scene(true);
  const std::string text = pattern(200);
  scene.send(text);
  EXPECT_EQ(scene.server.text(0, 8), text.substr(0, 8));
  EXPECT_NE(peek(scene.slice.first(192)), text.substr(8));
  EXPECT_OK(scene.owner->flush_card_writes());
  EXPECT_EQ(peek(scene.slice.first(192)), text.substr(8));
}

TEST_F(gpu_card, a_device_address_needs_the_peer_memory_module_and_must_be_mapped) {
  for (const bool by_dma_buf : {true, false}) {
    const card_scene scene(by_dma_buf);
    const std::size_t size = scene.memory->bytes.size() + (by_dma_buf ? 0 : 1);
    EXPECT_EQ(ibv_reg_mr(scene.server.pd, scene.memory->bytes.data(), size, all_access), nullptr);
    EXPECT_EQ(errno, EFAULT);
  }
}

TEST_F(gpu_card, the_provider_cannot_copy_to_or_from_it) {
  for (const bool by_dma_buf : {true, false}) {
    card_scene scene(by_dma_buf);
    scene.send(pattern(8));
    scene.send(pattern(65));
    EXPECT_TRUE(scene.log.found.empty());
    scene.send(pattern(64));
    EXPECT_TRUE(scene.broke(sim::rule::bad_request, "short message"));
    // A provider does not look at the key of inline data.
    EXPECT_EQ(scene.server.send({scene.address(), 3, 0}, IBV_SEND_INLINE), EINVAL);
    EXPECT_TRUE(scene.broke(sim::rule::bad_request, "inline"));
  }
}

}  // namespace
}  // namespace rdmio::test
