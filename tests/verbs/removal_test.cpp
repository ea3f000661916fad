// Deletes each device under a live connection, so it runs only in a guest of its own.

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "verbs/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace verbs;

RDMIO_DEVICE_SUITE(verbs_removal);

// Not waited for: with the software drivers it ends only when every context is closed, and
// librdmacm keeps that of the last device until the process exits.
void start_deleting(const std::string& name) {
  std::array<const char*, 5> words{"rdma", "link", "delete", name.c_str(), nullptr};
  pid_t child = 0;
  const int number =
      posix_spawnp(&child, words[0], nullptr, nullptr, const_cast<char**>(words.data()), environ);
  if (number != 0) throw std::system_error(number, std::generic_category(), "cannot run rdma");
}

TEST_P(verbs_removal, owners_are_destroyed_after_their_device) {
  ASSERT_NE(std::getenv("RDMIO_LAB"), nullptr) << "run this only through scripts/lab";
  connect();
  must(server_.completions.arm());
  deliver("traffic");
  must(server_.pair.receive(1, server_.region.slice(0, 16)));

  start_deleting(GetParam().name);
  wait_until("the removal", [&] {
    return std::ranges::count(must(device_list::query()).names(), GetParam().name) == 0;
  });
  while (const auto event = must(server_.channel.next_event())) {
    EXPECT_TRUE(event->type == RDMA_CM_EVENT_DEVICE_REMOVAL ||
                event->type == RDMA_CM_EVENT_DISCONNECTED)
        << name_of(event->type);
  }
  listener_ = {};
  client_ = {};
  server_.id = {};
  server_.pair = {};

  // With the ids gone, a fresh list makes librdmacm close each removed context that nobody holds.
  const int context_fd = server_.device.fd();
  if (ibv_context** contexts = rdma_get_devices(nullptr)) rdma_free_devices(contexts);
  ASSERT_TRUE(is_non_blocking_and_close_on_exec(context_fd)) << "the context was closed too soon";
  EXPECT_EQ(server_.device.name(), GetParam().name);

  const int wakeups_fd = server_.wakeups.fd();
  server_ = {};
  EXPECT_EQ(fcntl(wakeups_fd, F_GETFD), -1);
}

}  // namespace
}  // namespace rdmio::test
