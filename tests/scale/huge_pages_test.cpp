// Pools use the huge pages that have been set aside.

#include <sys/wait.h>
#include <unistd.h>

#include <rdmio/rdmio.hpp>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace rdmio::test {
namespace {

class huge_pages : public testing::Test {
 protected:
  static constexpr std::size_t size = std::size_t{2} << 20;
  static constexpr const char* folder = "/sys/kernel/mm/hugepages/hugepages-2048kB/";

  void SetUp() override {
    if (std::getenv("RDMIO_LAB") == nullptr) GTEST_SKIP() << "it changes the kernel's settings";
    set_aside(2);
    ASSERT_EQ(unused(), 2);
  }
  void TearDown() override {
    if (!IsSkipped()) set_aside(0);
  }

  static void set_aside(int count) { std::ofstream(std::string(folder) + "nr_hugepages") << count; }
  static int unused() {
    int count = -1;
    std::ifstream(std::string(folder) + "free_hugepages") >> count;
    return count;
  }
};

TEST_F(huge_pages, back_buffers_while_they_last_and_survive_a_fork) {
  for (const test_device& device : devices()) {
    SCOPED_TRACE(device.name);
    ASSERT_EQ(unused(), 2);
    loop home;
    buffer source = home.allocate(size).value();
    buffer owned = home.allocate(size).value();
    EXPECT_EQ(unused(), 0);
    buffer ordinary = home.allocate(size).value();

    listener door = listen(home, "rdma://" + device.address + ":0").value();
    connection client = home.run(connect(home, door.address())).value();
    connection server = home.run(door.accept()).value();
    const window offered = home.run(server.expose(owned, rights::read_write)).value();
    ASSERT_OK(home.run(server.send("exposed")));
    ASSERT_OK(home.run(client.receive()));
    for (const std::byte content : {std::byte{1}, std::byte{2}}) {
      std::ranges::fill(source.bytes(), content);
      ASSERT_OK(home.run(client.write(source, offered.remote())));
      // With no huge page left to copy the pinned ones to.
      const pid_t child = ::fork();
      if (child == 0) ::_exit(0);
      ASSERT_GT(child, 0);
      ASSERT_EQ(::waitpid(child, nullptr, 0), child);
      ASSERT_OK(home.run(client.read(ordinary, offered.remote())));
      EXPECT_EQ(std::memcmp(owned.data(), source.data(), size), 0);
      EXPECT_EQ(std::memcmp(ordinary.data(), source.data(), size), 0);
    }
  }
}

TEST_F(huge_pages, give_zeros_also_when_the_pool_is_at_its_limit) {
  constexpr std::size_t limit = 16 * size;
  loop home({.buffer_limit = limit});
  std::vector<buffer> parts;
  while (parts.size() < 4)
    std::ranges::fill(parts.emplace_back(home.allocate(size / 4).value()).bytes(), std::byte{1});
  ASSERT_EQ(unused(), 1);
  parts.erase(parts.begin(), parts.end() - 1);
  // These make the pool try to give back the free part of that page.
  const std::array others{home.allocate(limit / 2).value(), home.allocate(limit / 4).value(),
                          home.allocate(limit / 8).value(), home.allocate(size).value(),
                          home.allocate(size / 2).value()};
  const buffer again = home.allocate(size / 4).value();
  EXPECT_EQ(std::ranges::count(again.bytes(), std::byte{0}), size / 4);
  EXPECT_EQ(std::ranges::count(parts[0].bytes(), std::byte{1}), size / 4);
}

}  // namespace
}  // namespace rdmio::test
