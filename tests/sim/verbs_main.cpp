// Runs the cases of tests/verbs on each profile, with a new fabric for each case.
#include <gtest/gtest.h>
#include <rdmio/sim.hpp>

#include <cstdlib>
#include <optional>

namespace {

using namespace rdmio::sim;

const std::vector<device>& all_devices() {
  static const std::vector<device> all = {{"connectx", "192.0.2.1", profile::connectx()},
                                          {"iwarp", "192.0.2.2", profile::iwarp()},
                                          {"minimal", "192.0.2.3", profile::minimal()}};
  return all;
}

/// The rules that cases break on purpose, to see how the error is reported.
struct expected_violation {
  std::string_view test;
  rule broken;
};
constexpr expected_violation on_purpose[] = {
    {"a_half_posted_chain_names_its_first_unposted_request", rule::bad_request},
    {"a_full_receive_queue_is_out_of_resources", rule::receive_queue_overrun},
    {"immediate_data_arrives_or_iwarp_refuses_it", rule::bad_request},
    {"atomics_work_where_the_device_has_them", rule::bad_request},
    {"a_window_opens_until_it_is_invalidated", rule::bad_remote_key},
    {"queue_pairs_connect_by_hand_except_on_iwarp", rule::bad_attributes},
};

class fabric_per_test : public testing::EmptyTestEventListener {
  void OnTestIterationStart(const testing::UnitTest& /*all*/, int iteration) override {
    seed_ = iteration + 1;
  }

  void OnTestStart(const testing::TestInfo& test) override {
    const std::string_view name = test.name();
    fabric_.emplace(fabric_options{.seed = seed_, .devices = all_devices()});
    fabric_->on_violation([](const violation& found) { ADD_FAILURE() << found.message; });
    // The cases put both ends on the device that they are named after.
    if (test.value_param() != nullptr) fabric_->connect_from(name.substr(name.find('/') + 1));
    for (const expected_violation& each : on_purpose) {
      if (name.starts_with(each.test)) fabric_->allow(each.broken);
    }
  }

  void OnTestEnd(const testing::TestInfo& /*test*/) override { fabric_.reset(); }

  std::uint64_t seed_ = 1;
  std::optional<fabric> fabric_;
};

}  // namespace

// --gtest_repeat=N runs the seeds 1 to N.
int main(int argc, char** argv) {
  std::string named;
  for (const device& each : all_devices()) named += each.name + "=" + each.address + " ";
  setenv("RDMIO_TEST_DEVICES", named.c_str(), 1);
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new fabric_per_test);
  return RUN_ALL_TESTS();
}
