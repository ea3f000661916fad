#include "support/devices.hpp"

#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace rdmio::test {

std::ostream& operator<<(std::ostream& out, const test_device& device) {
  return out << device.name << '=' << device.address;
}

std::vector<test_device> parse_devices(std::string_view text) {
  std::vector<test_device> all;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    const auto equals = word.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == word.size()) {
      throw std::invalid_argument("RDMIO_TEST_DEVICES: \"" + word + "\" is not DEVICE=ADDRESS");
    }
    all.push_back({.name = word.substr(0, equals), .address = word.substr(equals + 1)});
  }
  return all;
}

std::vector<test_device> devices() {
  const char* text = std::getenv("RDMIO_TEST_DEVICES");
  return parse_devices(text != nullptr ? text : "");
}

}  // namespace rdmio::test
