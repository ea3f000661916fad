// Transfers without a copy, on cards with limits and quirks.
#include <sys/mman.h>

#include "base/descriptor.hpp"
#include "campaign/ballast.hpp"
#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"
#include "support/usage.hpp"

namespace rdmio::campaign {
namespace {

void expect_success(const result<>& outcome) { EXPECT_OK(outcome); }

/// A memfd stands in for a GPU's memory.
struct device_memory {
  static constexpr std::size_t offset = 5000;
  static constexpr std::size_t size = 20'000;

  explicit device_memory(loop& home) {
    EXPECT_EQ(::ftruncate(file.get(), 2 * offset + size), 0);
    pinned = home.pin(dmabuf{file.get(), offset, size}).value();
  }

  std::string all() const {
    std::string bytes(2 * offset + size, '?');
    EXPECT_EQ(::pread(file.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    return bytes;
  }

  detail::descriptor file{::memfd_create("gpu", MFD_CLOEXEC)};
  memory pinned;
};

TEST(a_dma_buf, is_read_into_written_from_and_exposed) {
  rig ends;
  ASSERT_OK(ends.open({.shared_keys = true}));
  const device_memory near(ends.scene.loop_at(0));
  const device_memory far(ends.scene.loop_at(0));
  std::string host(payload(device_memory::size, 1));
  const window on_host = ends.offer(host, rights::read);
  window on_device = ends.offer(far.pinned.view(100), rights::read_write);
  const std::string beside(device_memory::offset, '\0');

  ASSERT_OK(ends.finish(ends.client.read(near.pinned, on_host.remote())));
  EXPECT_TRUE(near.all() == beside + host + beside);
  // The first would go inline, if the processor could reach it.
  ASSERT_OK(ends.finish(ends.client.write(near.pinned.view(100, 8), on_device.remote())));
  ASSERT_OK(ends.finish(ends.client.write(near.pinned.view(108), on_device.remote(), 8)));
  EXPECT_TRUE(far.all() == beside + std::string(100, '\0') + host.substr(100) + beside);
  std::string back(device_memory::size - 100, '.');
  ASSERT_OK(ends.finish(ends.client.read(back, on_device.remote())));
  EXPECT_TRUE(back == host.substr(100));
  EXPECT_OK(ends.finish(on_device.revoke()));

  EXPECT_FAILS(ends.finish(ends.server.expose(far.pinned, rights::atomic)), errc::unsupported);
  EXPECT_FAILS(ends.finish(ends.client.receive_into(near.pinned)), errc::invalid_argument,
               "dma-buf");
  EXPECT_FAILS(ends.scene.loop_at(0).pin(dmabuf{.size = 1}), errc::invalid_argument);
  EXPECT_OK(ends.exchange());
}

TEST(a_dma_buf, shows_its_bytes_to_a_kernel_once_a_transfer_is_complete_or_announced) {
  for (const auto& [name, card] : real_profiles()) {
    if (!card.dma_buf) continue;
    SCOPED_TRACE(name);
    rig ends(card);
    ASSERT_OK(ends.open({.shared_keys = true}));
    const device_memory near(ends.scene.loop_at(0));
    const device_memory far(ends.scene.loop_at(0));
    std::string host(device_memory::size, '.');
    const window on_host = ends.offer(host, rights::read);
    const window on_device = ends.offer(far.pinned, rights::read_write);
    for (std::size_t round = 0; round < 20; ++round) {
      std::ranges::copy(payload(host.size(), 2 * round), host.begin());
      ASSERT_OK(ends.finish(ends.client.read(near.pinned, on_host.remote())));
      ASSERT_TRUE(near.all().contains(host));
      ASSERT_OK(ends.finish(ends.client.write(host, on_device.remote())));
      ASSERT_TRUE(far.all().contains(host));

      const std::string_view announced = payload(host.size(), 2 * round + 1);
      ends.client.write_then_send(announced, on_device.remote(), 0, "there").then(expect_success);
      ASSERT_OK(ends.scene.loop_at(0).run(ends.server.receive()));
      ASSERT_TRUE(far.all().contains(announced));
    }
    EXPECT_FAILS(ends.finish(ends.server.expose(far.pinned, rights::write)), errc::unsupported,
                 "rights::read_write");
  }
}

TEST(a_dma_buf, is_read_into_again_behind_a_write_that_has_begun_as_frames) {
  rig ends;
  ASSERT_OK(ends.open({.queue_depth = 4, .shared_keys = true}));
  const device_memory near(ends.scene.loop_at(0));
  std::string host(payload(device_memory::size, 1));
  std::string target(4 * mib, '.');
  const window on_host = ends.offer(host, rights::read);
  for (const int nth : {1, 2}) ends.fabric().fail_call("ibv_reg_mr", EOPNOTSUPP, nth);
  const window keyless = ends.offer(target, rights::write);
  const std::string source(target.size(), 'w');

  ends.client.read(near.pinned, on_host.remote()).then(expect_success);
  ends.client.write(source, keyless.remote()).then(expect_success);
  ends.fabric().fail_queue_pair("sim1");
  EXPECT_OK(ends.exchange());
  ends.scene.run_for(1s);
  EXPECT_TRUE(near.all().contains(host));
  EXPECT_TRUE(target == source);
}

TEST(a_dma_buf, is_not_exposed_under_a_key_that_other_peers_could_use) {
  rig ends;
  ASSERT_OK(ends.open());
  const device_memory near(ends.scene.loop_at(0));
  EXPECT_FAILS(ends.finish(ends.server.expose(near.pinned, rights::read)), errc::unsupported,
               "shared_keys");

  // This end's own transfers give no key away.
  const std::string host(payload(device_memory::size, 1));
  const window on_host = ends.offer(host, rights::read);
  ASSERT_OK(ends.finish(ends.client.read(near.pinned, on_host.remote())));
  EXPECT_TRUE(near.all().contains(host));
}

TEST(transfers, are_split_at_the_smaller_of_both_cards_largest_messages) {
  for (const auto& [name, card] : all_profiles()) {
    for (const std::size_t limited : {0, 1}) {
      SCOPED_TRACE(name);
      sim::fabric_options cards{.devices = sim::two_devices(card)};
      cards.devices[limited].profile.max_message_size = 4000;
      rig ends(cards);
      ASSERT_OK(ends.open({.shared_keys = true}));
      const std::string_view content = payload(200'000, 1);
      const buffer source = ends.buffer_of(content);
      buffer owned = ends.buffer_of(payload(content.size(), 2));
      buffer back = ends.buffer_of(payload(content.size(), 3));
      const window offered = ends.offer(owned, rights::read_write);
      ASSERT_OK(ends.finish(ends.client.write(source, offered.remote())));
      const std::uint64_t before = ends.client.stats().work_requests;
      ASSERT_OK(ends.finish(ends.client.read(back, offered.remote())));
      EXPECT_EQ(ends.client.stats().work_requests - before, 50U);
      EXPECT_TRUE(holds(owned, content) && holds(back, content));
      ASSERT_OK(ends.finish(ends.client.send(source)));
      EXPECT_TRUE(ends.finish(ends.server.receive()).value().text() == content);
      EXPECT_EQ(ends.server.stats().zero_copy_receives, 1U);
    }
  }
}

TEST(fallbacks, copy_a_message_that_either_end_cannot_register_and_keep_the_order) {
  for (const auto& [name, card] : all_profiles()) {
    for (const bool at_sender : {true, false}) {
      SCOPED_TRACE(std::string(name) + (at_sender ? ", at the sender" : ", at the receiver"));
      rig ends({.devices = sim::two_devices(card), .locked_memory_limit = usual_locked_limit});
      ASSERT_OK(ends.open({.zero_copy_threshold = 4 * kib}));
      ASSERT_OK(ends.open_for_bulk());
      // So that the server has no registered memory left for messages.
      ends.scene.run_for(3s);
      std::optional<ballast> full;
      if (at_sender) full.emplace();
      const std::array contents{payload(16, 1), payload(100 * kib, 2), payload(4 * kib, 3),
                                payload(16, 4)};
      std::vector<memory> pins;
      for (const std::string_view content : contents)
        ends.client.send(pins.emplace_back(ends.scene.loop_at(0).pin(content).value()).view())
            .then(expect_success);
      if (!at_sender) full.emplace();
      for (const std::string_view content : contents)
        EXPECT_TRUE(ends.finish(ends.server.receive()).value().text() == content);
      ASSERT_OK(ends.run(ends.client.flush()));
      EXPECT_EQ(ends.client.stats().copy_fallbacks, at_sender ? 2U : 0U);
      EXPECT_EQ(ends.server.stats().copy_fallbacks, at_sender ? 0U : 2U);
      EXPECT_EQ(ends.server.stats().zero_copy_receives, 1U);
    }
  }
}

TEST(fallbacks, carry_reads_and_writes_in_frames_and_keep_the_order) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends({.devices = sim::two_devices(card), .locked_memory_limit = usual_locked_limit});
    ASSERT_OK(ends.open({.shared_keys = !card.memory_windows}));
    std::string owned(100 * kib, '.');
    std::string back = owned;
    const window offered = ends.offer(owned, rights::read_write);
    const std::string_view first = payload(owned.size(), 1);
    const std::string_view second = payload(owned.size() / 2, 2);
    const std::string both = std::string(second).append(first.substr(second.size()));

    std::optional<ballast> full(std::in_place);
    ends.client.write(first, offered.remote()).then(expect_success);
    // So the second goes by the card, which must not pass the frames of the first.
    full.reset();
    ends.client.write_then_send(second, offered.remote(), 0, "written").then(expect_success);
    EXPECT_EQ(ends.client.stats().copy_fallbacks, 1U);
    ASSERT_OK(ends.finish(ends.server.receive()));
    EXPECT_TRUE(owned == both);

    full.emplace();
    ASSERT_OK(ends.finish(ends.client.read(back, offered.remote())));
    EXPECT_TRUE(back == both);
    EXPECT_EQ(ends.client.stats().copy_fallbacks, 2U);
  }
}

TEST(fallbacks, are_not_needed_for_memory_that_can_be_registered_a_part_at_a_time) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends({.devices = sim::two_devices(card), .locked_memory_limit = 768 * kib});
    ASSERT_OK(ends.open({.queue_depth = 4, .packet_size = 2 * kib, .shared_keys = true}));
    std::string owned(400 * kib, '.');
    std::string back = owned;
    const window offered = ends.offer(owned, rights::read_write);
    const std::string_view content = payload(owned.size(), 1);
    ASSERT_OK(ends.finish(ends.client.write(content, offered.remote())));
    ASSERT_OK(ends.finish(ends.client.read(back, offered.remote())));
    EXPECT_TRUE(owned == content && back == content);
    EXPECT_EQ(ends.client.stats().copy_fallbacks, 0U);
  }
}

TEST(transfers, need_no_copy_under_a_limit_of_8_mib_and_name_it_when_a_window_is_too_large) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends({.devices = sim::two_devices(card), .locked_memory_limit = usual_locked_limit});
    ASSERT_OK(ends.open({.shared_keys = !card.memory_windows}));
    loop& home = ends.scene.loop_at(0);
    buffer local = home.allocate(mib).value();
    buffer owned = home.allocate(mib).value();
    const window offered = ends.offer(owned, rights::read_write);
    for (int round = 0; round < 4; ++round) {
      ASSERT_OK(ends.finish(ends.client.write(local, offered.remote())));
      ASSERT_OK(ends.finish(ends.client.read(local, offered.remote())));
      ASSERT_OK(ends.finish(ends.client.send(local)));
      ASSERT_OK(ends.finish(ends.server.receive()));
    }
    // Under a sanitizer each message takes a new buffer, and those outgrow the limit.
    if (test::pools_keep_memory()) {
      EXPECT_EQ(home.stats().traffic.copy_fallbacks, 0U);
      EXPECT_EQ(home.stats().traffic.zero_copy_receives, 4U);
    }

    buffer huge = home.allocate(16 * mib).value();
    EXPECT_FAILS(ends.finish(ends.server.expose(huge, rights::read)), errc::no_resources,
                 "ulimit -l");
    EXPECT_OK(ends.finish(connect(home, ends.door.address())));
    EXPECT_OK(ends.exchange());
  }
}

TEST(a_cancelled_read, that_a_loop_serves_stops_being_sent) {
  rig ends(sim::profile::broadcom());
  ASSERT_OK(ends.open());
  const std::string owned(mib, 'o');
  std::string local(mib, '.');
  const window offered = ends.offer(owned, rights::read);
  const std::vector<transfer> ranges(200, {0, 0, mib});
  const std::uint64_t before = ends.server.stats().packets_sent;
  EXPECT_FAILS(ends.finish(ends.client.read(local, offered.remote(), ranges).timeout(20us)),
               errc::timed_out);
  ASSERT_OK(ends.finish(ends.client.read(local, offered.remote())));
  EXPECT_LT(ends.server.stats().packets_sent - before, 20 * mib / (64 * kib));
}

TEST(atomics, give_the_hosts_byte_order_from_a_card_that_does_not) {
  sim::profile card = sim::profile::connectx();
  card.big_endian_atomics = true;
  rig ends(card);
  ASSERT_OK(ends.open({.card_atomics = true}));
  std::array<std::uint64_t, 1> word{0x0102'0304'0506'07ff};
  const window offered = ends.offer(word, rights::atomic);
  const std::uint64_t packets = ends.client.stats().packets_sent;
  EXPECT_EQ(ends.finish(ends.client.fetch_add(offered.remote(), 0, 2)).value(),
            0x0102'0304'0506'07ffU);
  EXPECT_EQ(
      ends.finish(ends.client.compare_swap(offered.remote(), 0, 0x0102'0304'0506'0801, 7)).value(),
      0x0102'0304'0506'0801U);
  EXPECT_EQ(word[0], 7U);
  EXPECT_EQ(ends.client.stats().packets_sent, packets) << "the owner's loop has served them";
}

TEST(atomics, are_served_by_a_card_only_if_they_are_atomic_with_the_processors) {
  for (const bool global : {false, true}) {
    sim::profile card = sim::profile::connectx();
    card.global_atomics = global;
    rig ends(card);
    ASSERT_OK(ends.open());
    std::array<std::uint64_t, 1> word{40};
    const window offered = ends.offer(word, rights::atomic);
    const std::uint64_t packets = ends.client.stats().packets_sent;
    EXPECT_EQ(ends.finish(ends.client.fetch_add(offered.remote(), 0, 2)).value(), 40U);
    EXPECT_EQ(word[0], 42U);
    EXPECT_EQ(ends.client.stats().packets_sent == packets, global);
  }
}

}  // namespace
}  // namespace rdmio::campaign
