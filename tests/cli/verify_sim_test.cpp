// Both ends of `verify` on simulated cards, sound and faulty. The server has sim0.

#include <gtest/gtest.h>
#include <rdmio/rdmio.hpp>
#include <rdmio/sim.hpp>

#include "campaign/locked_limit.hpp"
#include "cli/fields.hpp"
#include "cli/json.hpp"
#include "cli/serve.hpp"
#include "cli/verify/verify.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;
using campaign::mib;
using cli::check_status;
using names = std::vector<std::string_view>;

class verify_on_cards : public testing::Test {
 protected:
  verify_on_cards() { campaign::set_locked_limit(campaign::usual_locked_limit); }

  sim::profile& server_card() { return cards_.devices[0].profile; }
  sim::profile& client_card() { return cards_.devices[1].profile; }

  /// `fault` is called as the check after `last_sound` starts.
  result<void> verify(std::string_view last_sound = {},
                      const std::function<void(sim::fabric&, loop&)>& fault = {}) {
    sim::fabric fabric(cards_);
    // A window that ends under a transfer is meant to be met by a stale key.
    fabric.allow(sim::rule::bad_remote_key);
    loop owner({.clock = &fabric.clock(), .worker_threads = 0});
    const cli::serve_settings served{settings_.url, {}};
    task_group server(owner);
    server.spawn(cli::serve_clients(owner, served));
    owner.run(owner.yield()).value();
    report_ = cli::plan_checks(owner, settings_);
    return owner.run(cli::run_checks(owner, report_, [&](const cli::check_report& check) {
      if (check.name == last_sound) fault(fabric, owner);
    }));
  }

  names those(check_status status) const {
    names found;
    for (const cli::check_report& check : report_.checks) {
      if (check.found.status == status) found.push_back(check.name);
    }
    return found;
  }

  testing::AssertionResult fails_with(const result<void>& outcome,
                                      std::initializer_list<std::string_view> parts) const {
    const std::string text = outcome ? "success" : outcome.error().message();
    for (const std::string_view part : parts) {
      if (!text.contains(part)) return testing::AssertionFailure() << "it says: " << text;
    }
    return testing::AssertionResult(!report_.passed());
  }

  sim::fabric_options cards_{.locked_memory_limit = campaign::usual_locked_limit};
  cli::verify_settings settings_{
      .url = "rdma://192.0.2.1:7471", .size = mib / 4, .length = 200us, .place = {}};
  cli::verify_report report_;
};

TEST_F(verify_on_cards, passes_on_each_kind) {
  for (const auto make : {sim::profile::connectx, sim::profile::connectx_vf, sim::profile::broadcom,
                          sim::profile::e810_roce, sim::profile::e810_iwarp, sim::profile::mana}) {
    server_card() = client_card() = make();
    ++cards_.seed;
    const result<void> outcome = verify();
    EXPECT_TRUE(outcome) << cards_.seed << ": " << outcome.error();
    EXPECT_TRUE(report_.passed());
  }
}

TEST_F(verify_on_cards, reports_both_cards_a_new_queue_pair_and_the_slower_ports_rate) {
  settings_.size = mib;
  server_card().gigabits_per_second = 25;
  client_card().gigabits_per_second = 400;
  const result<void> outcome = verify();
  ASSERT_TRUE(outcome) << outcome.error();
  EXPECT_EQ(those(check_status::skipped), names());
  EXPECT_EQ(report_.warnings, std::vector<std::string>());

  const json_fields report(cli::as_json(report_));
  EXPECT_EQ(report.texts.at("/checks/0/text"), "over rdma, from sim1 to the server's sim0");
  EXPECT_EQ(report.texts.at("/server/devices/0/name"), "sim0");
  EXPECT_EQ(report.numbers.at("/client/port_bits_per_s"), 400e9);
  EXPECT_EQ(report.numbers.at("/port_bits_per_s"), 25e9);
  EXPECT_GT(report.numbers.at("/checks/6/counters/zero_copy_sends"), 0);
  EXPECT_GT(report.numbers.at("/checks/10/counters/failovers"), 0);
  EXPECT_TRUE(report.texts.at("/checks/13/text").ends_with("% of the port's 25 Gb/s"));
  EXPECT_DOUBLE_EQ(report.numbers.at("/checks/13/share_of_port"),
                   report.numbers.at("/checks/13/bytes_per_s") * 8 / 25e9);
}

TEST_F(verify_on_cards, says_when_the_locked_memory_limit_forces_copies) {
  settings_.size = 16 * mib;
  const result<void> outcome = verify();
  ASSERT_TRUE(outcome) << outcome.error();
  ASSERT_EQ(report_.warnings.size(), 2);
  for (const std::string& warning : report_.warnings)
    EXPECT_TRUE(warning.contains("locked-memory limit is 8 MiB")) << warning;
}

TEST_F(verify_on_cards, names_a_card_that_damages_sends) {
  server_card().defect = sim::defect::corrupts_sends;
  EXPECT_TRUE(fails_with(verify(), {"messages: a message of", "to the server", "wrong data"}));
  std::swap(server_card(), client_card());
  EXPECT_TRUE(fails_with(verify(), {"messages: a message of", "from the server", "wrong data"}));
  EXPECT_EQ(report_.server.device, "sim0");
}

TEST_F(verify_on_cards, names_a_card_that_damages_writes) {
  server_card().defect = sim::defect::corrupts_writes;
  EXPECT_TRUE(fails_with(verify(), {"writes: a write of 9001 bytes by this end", "offset 4095"}));
  std::swap(server_card(), client_card());
  EXPECT_TRUE(fails_with(verify(), {"writes: a write of 9001 bytes by the server", "offset 4095"}));
  EXPECT_EQ(those(check_status::failed), names{"writes"});
}

TEST_F(verify_on_cards, names_a_card_that_damages_reads) {
  server_card().defect = sim::defect::corrupts_reads;
  EXPECT_TRUE(fails_with(verify(), {"reads: a read of 9001 bytes by this end", "offset 4095"}));
  std::swap(server_card(), client_card());
  EXPECT_TRUE(fails_with(verify(), {"reads: a read of 9001 bytes by the server", "offset 4095"}));
  EXPECT_EQ(those(check_status::not_run), names());
}

TEST_F(verify_on_cards, stops_at_a_cut_link_wherever_it_is_cut) {
  ASSERT_TRUE(verify());
  const std::vector<cli::check_report> sound = report_.checks;
  for (std::size_t index = 1; index < sound.size(); ++index) {
    const std::chrono::duration<double> halfway(sound[index].seconds / 2);
    const auto cut = [&](sim::fabric& fabric, loop& owner) {
      owner.sleep(halfway).then([&](const result<void>&) { fabric.cut_link("sim0"); });
    };
    EXPECT_TRUE(fails_with(verify(sound[index - 1].name, cut),
                           {"the link is cut or the server is stopped"}));
    // A short check may be over by then, and the cut meets the next one.
    const std::size_t last_run = sound.size() - 1 - those(check_status::not_run).size();
    EXPECT_GE(last_run, index);
    EXPECT_EQ(those(check_status::failed), names{sound[last_run].name});
  }
}

TEST_F(verify_on_cards, goes_on_after_a_cut_that_heals) {
  const auto cut = [](sim::fabric& fabric, loop& owner) {
    owner.sleep(1ms).then([&](const result<void>&) { fabric.cut_link("sim0"); });
    owner.sleep(12s).then([&](const result<void>&) { fabric.restore_link("sim0"); });
  };
  EXPECT_TRUE(fails_with(verify("buffer messages", cut), {"peer_timeout", "the link came back"}));
  EXPECT_EQ(those(check_status::failed).size(), 1);
  EXPECT_EQ(those(check_status::not_run), names());
}

}  // namespace
}  // namespace rdmio::test
