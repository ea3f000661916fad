#pragma once

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio::test {

/// An RDMA device to test on, and an IP address of this host that it serves.
struct test_device {
  std::string name;
  std::string address;

  friend bool operator==(const test_device&, const test_device&) = default;
};

std::ostream& operator<<(std::ostream& out, const test_device& device);

/// Reads DEVICE=ADDRESS pairs, separated by spaces. Throws std::invalid_argument on anything else.
std::vector<test_device> parse_devices(std::string_view text);

/// The devices in RDMIO_TEST_DEVICES, which the lab sets. A suite must fail if there are none.
std::vector<test_device> devices();

}  // namespace rdmio::test
