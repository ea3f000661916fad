// Cases that need the kernel's RDMA stack: pinned pages, limits, descriptors, fork and threads.

#include <linux/capability.h>
#include <net/if.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>
#include <thread>

#include "verbs/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace verbs;

RDMIO_DEVICE_SUITE(verbs_kernel);

constexpr std::size_t mib = std::size_t{1} << 20;

/// Runs `body` under an unprivileged user's locked-memory limit. It gets a thread of its own, since
/// a thread that has changed its capabilities can no longer use the devices opened before.
void with_memory_limit(rlim_t bytes, const std::function<void()>& body) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
  const rlimit lowered{.rlim_cur = bytes, .rlim_max = before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &lowered), 0);
  std::thread([&] {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    ASSERT_EQ(syscall(SYS_capget, &header, sets.data()), 0);
    auto& effective = sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective;
    EXPECT_EQ(!locked_memory_limit(), (effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0);
    effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    ASSERT_EQ(syscall(SYS_capset, &header, sets.data()), 0);
    EXPECT_EQ(locked_memory_limit(), bytes);
    EXPECT_NO_THROW(body());
  }).join();
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &before), 0);
}

class mapping {
 public:
  mapping(std::size_t size, int protection)
      : bytes_(static_cast<std::byte*>(
                   mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
               size) {}
  ~mapping() { munmap(bytes_.data(), bytes_.size()); }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_P(verbs_kernel, a_refused_registration_names_the_locked_memory_limit) {
  const auto domain = must(protection_domain::create(must(device::open(GetParam().name))));
  const mapping memory(64 * mib, PROT_READ | PROT_WRITE);
  const auto pin = [&](std::size_t size) {
    return memory_region::create(domain, memory.bytes().first(size), IBV_ACCESS_LOCAL_WRITE);
  };
  with_memory_limit(8 * mib, [&] {
    EXPECT_TRUE(
        fails(pin(64 * mib), errc::no_resources,
              "cannot register 64 MiB: the locked-memory limit is 8 MiB (raise `ulimit -l`)"));
    const auto held = must(pin(6 * mib));
    EXPECT_TRUE(fails(pin(3 * mib), errc::no_resources,
                      "cannot register 3 MiB: the locked-memory limit is 8 MiB, with 6"));
  });
  with_memory_limit(0, [&] {
    EXPECT_TRUE(fails(pin(4096), errc::no_resources, "the locked-memory limit is 0 bytes"));
  });
}

TEST_P(verbs_kernel, a_change_of_capabilities_is_named_as_the_cause) {
  listen();
  with_memory_limit(8 * mib, [&] {
    EXPECT_TRUE(fails(cm_id::create(server_.channel), errc::access_denied, "open it afterwards"));
  });
}

TEST_P(verbs_kernel, read_only_memory_registers_only_for_reading) {
  const auto domain = must(protection_domain::create(must(device::open(GetParam().name))));
  const mapping memory(4096, PROT_READ);
  must(memory_region::create(domain, memory.bytes(), IBV_ACCESS_REMOTE_READ));
  EXPECT_TRUE(fails(memory_region::create(domain, memory.bytes(), IBV_ACCESS_REMOTE_WRITE),
                    errc::invalid_argument, "read-only"));
}

TEST_P(verbs_kernel, gids_name_their_interface) {
  const auto gids = must(must(device::open(GetParam().name)).query_gids(1));
  ASSERT_FALSE(gids.empty());
  for (const gid_entry& entry : gids) {
    EXPECT_EQ(if_nametoindex(entry.netdev.c_str()), entry.netdev_index);
  }
}

TEST_P(verbs_kernel, registered_memory_stays_the_parents_across_fork) {
  EXPECT_TRUE(prepare_for_fork());
  connect();
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    for (;;) pause();
  }
  // Writing while the child lives would move an unprotected page away from under the device.
  server_.put(0, "overwritten");
  std::string received;
  EXPECT_NO_THROW(received = deliver("after fork"));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_EQ(received, "after fork");
}

TEST_P(verbs_kernel, owners_go_in_any_order_on_any_thread_and_leave_nothing) {
  listen();  // librdmacm keeps the device's context open from here on.
  listener_ = {};
  server_.channel = {};
  const auto descriptors = open_descriptors();

  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    connect();
    must(server_.completions.arm());
    EXPECT_EQ(deliver("traffic"), "traffic");
    must(client_.id.disconnect());

    std::vector<std::shared_ptr<void>> owners;
    const auto take = [&]<class... Owner>(Owner&... owner) {
      (owners.push_back(std::make_shared<Owner>(std::move(owner))), ...);
    };
    take(listener_, client_.channel, client_.wakeups);
    for (endpoint* end : {&client_, &server_}) {
      take(end->id, end->device, end->domain, end->completions, end->region, end->pair);
    }
    std::ranges::shuffle(owners, std::mt19937(seed));
    {
      const std::jthread fetcher([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          EXPECT_TRUE(server_.channel.next_event());
          EXPECT_TRUE(server_.wakeups.next_event());
          std::this_thread::yield();
        }
      });
      const auto destroy_every_other = [&](std::size_t first) {
        for (std::size_t i = first; i < owners.size(); i += 2) owners[i].reset();
      };
      const std::jthread other(destroy_every_other, 1);
      destroy_every_other(0);
    }
    server_.channel = {};
    server_.wakeups = {};
    // A destroy that failed would have left its channel open, or its memory for LeakSanitizer.
    ASSERT_EQ(open_descriptors(), descriptors);
  }
}

}  // namespace
}  // namespace rdmio::test
