#include <gtest/gtest.h>

#include <rdmio/verbs/device.hpp>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "conformance/environment.hpp"
#include "support/devices.hpp"

namespace rdmio::test {
namespace {

class rdma_device final : public environment {
 public:
  rdma_device(test_device device, std::string scheme, bool sharing)
      : device_(std::move(device)), scheme_(std::move(scheme)), sharing_(sharing) {}

  std::string listen_url() override {
    const std::string& host = device_.address;
    return scheme_ + "://" + (host.contains(':') ? '[' + host + ']' : host) + ":0";
  }
  std::string scheme() const override { return scheme_; }
  bool is_sharing() const override { return sharing_; }
  bool has_memory_windows() const override {
    const auto card = verbs::device::open(device_.name).value().query().value();
    return (card.device_cap_flags &
            (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0;
  }
  transport_kind kind() const override { return transport_kind::rdma; }
  std::string device() const override { return device_.name; }
  bool slow() const override { return true; }

  /// Only Soft-RoCE has these counters.
  std::uint64_t receiver_not_ready_count() override {
    if (!device_.name.starts_with("rxe")) return 0;
    return counter("rcvd_rnr_err") + counter("send_rnr_err");
  }

 private:
  std::uint64_t counter(const char* name) const {
    const auto path = "/sys/class/infiniband/" + device_.name + "/ports/1/hw_counters/" + name;
    std::uint64_t count = 0;
    EXPECT_TRUE(std::ifstream(path) >> count) << "cannot read " << path;
    return count;
  }

  test_device device_;
  std::string scheme_;
  bool sharing_;
};

TEST(conformance, has_a_device_to_run_on) {
  EXPECT_FALSE(devices().empty()) << "run this in scripts/lab, or set RDMIO_TEST_DEVICES";
}

}  // namespace

std::vector<subject> subjects() {
  std::vector<subject> all;
  for (const test_device& device : devices()) {
    std::string name = device.name;
    std::ranges::replace_if(name, [](unsigned char letter) { return !std::isalnum(letter); }, '_');
    const auto add = [&](const char* prefix, const char* scheme, bool sharing) {
      all.push_back(
          {prefix + name, [=] { return std::make_unique<rdma_device>(device, scheme, sharing); }});
    };
    add("", "rdma", false);
    add("shared_", "rdma", true);
    if (!verbs::device::open(device.name).value().is_iwarp()) add("verbs_", "verbs", false);
  }
  std::vector<subject> chosen;
  for (const subject& each : all) {
    if (each.name.starts_with("shared_")) continue;
    const bool by_hand = each.name.starts_with("verbs_");
    chosen.push_back(secured(each, by_hand ? security::certificates : security::key));
    if (!by_hand) chosen.push_back(secured(each, security::cleartext));
  }
  add_secured(all, chosen);
  return all;
}

}  // namespace rdmio::test
