#include <unistd.h>

#include <rdmio/rdmio.hpp>
#include <rdmio/sim.hpp>

#include <filesystem>
#include <fstream>
#include <set>

#include "shortages/lives.hpp"
#include "shortages/saboteur.hpp"
#include "support/certificates.hpp"
#include "support/checks.hpp"
#include "transport/rdma/device_context.hpp"

namespace rdmio::test {
namespace {

using namespace std::literals;
using target = saboteur::target;

struct place {
  const char* name;
  std::string url;
  sim::profile (*card)() = sim::profile::connectx;
  /// Goes behind other options.
  std::string query = {};
  bool has_key = false;
};

std::ostream& operator<<(std::ostream& out, const place& where) { return out << where.name; }

/// What a leak would change.
std::tuple<std::int64_t, std::ptrdiff_t, int> holdings() {
  int shared_mappings = 0;
  {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      shared_mappings += line.contains("memfd:") ? 1 : 0;
  }
  const auto descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  return {saboteur::live_blocks(), descriptors, shared_mappings};
}

class shortages : public testing::TestWithParam<place> {
 protected:
  /// One life beside a connection that must come to no harm. Returns what has been failed.
  static std::string_view live_once(life lived, target kind, std::uint64_t spared,
                                    std::uint64_t failures) {
    const place& where = GetParam();
    const bool on_card = where.url.starts_with("rdma") || where.url.starts_with("verbs");
    sim::fabric cards(where.card());
    cards.on_violation([](const sim::violation& found) { ADD_FAILURE() << found.message; });
    // An end that has failed takes its keys with it.
    cards.allow(sim::rule::bad_remote_key);
    loop home({.clock = on_card ? &cards.clock() : nullptr,
               .worker_threads = 0,
               .log = [](const log_record& /*record*/) {}});
    // A failover may take the other card, of which the process keeps a record for good.
    if (where.url.starts_with("verbs"))
      detail::device_context::of(detail::core_of(home), "sim1").value();
    listener door =
        listen(home, where.url + (where.url.starts_with("shm") ? "-beside" : "")).value();
    connection near = home.run(connect(home, door.address())).value();
    connection far = home.run(door.accept()).value();

    const std::string query = where.query + (where.has_key ? '&' + key_query() : "");
    auto living = lived(home, where.url, query).timeout(on_card ? 1min : 20s);
    std::optional<saboteur> enemy(std::in_place, kind, spared, failures);
    const result<> outcome = home.run(std::move(living));
    const std::string_view victim = enemy->victim();
    enemy.reset();

    static const std::set plausible{errc::no_resources, errc::refused, errc::peer_lost,
                                    errc::closed, errc::access_denied};
    if (!outcome && (victim.empty() || !plausible.contains(outcome.error().kind())))
      ADD_FAILURE() << "after " << spared << ", " << victim << ": " << outcome.error();
    EXPECT_OK(home.run(near.send("unharmed")));
    EXPECT_OK(home.run(far.receive().timeout(20s)));
    EXPECT_OK(home.run(connect(home, door.address())));
    return victim;
  }

  /// Fails the first, then the second, and so on until a life has no more. Returns their names.
  static std::set<std::string_view> fail_each(target kind, std::uint64_t failures) {
    const char* const setting = std::getenv("RDMIO_ALLOCATION_STEP");
    std::uint64_t step = setting != nullptr ? std::stoull(setting) : 1;
    // Each life has several TLS handshakes.
    if (GetParam().has_key && std::getenv("RDMIO_TEST_ALL_CREDENTIALS") == nullptr) step *= 5;
    if (kind != target::allocations) step = 1;
    std::set<std::string_view> failed;
    for (const life lived : {life_with_messages, life_with_windows, life_with_calls}) {
      // For what the process keeps for good.
      live_once(lived, kind, 0, 0);
      for (std::uint64_t spared = 0; !HasFailure(); spared += step) {
        const auto before = holdings();
        const std::string_view victim = live_once(lived, kind, spared, failures);
        const auto after = holdings();
        EXPECT_EQ(after, before) << "after " << spared << ", " << victim;
        if (victim.empty()) break;
        failed.insert(victim);
      }
    }
    return failed;
  }
};

const std::string on_fabric = "rdma://192.0.2.1:0";

INSTANTIATE_TEST_SUITE_P(
    , shortages,
    testing::Values(
        place{"tcp", "tcp://127.0.0.1:0"},
        place{"shm", "shm://shortages-" + std::to_string(::getpid())},
        place{"auto", "auto://127.0.0.1:0"},
        place{"connectx", on_fabric, sim::profile::connectx, "&card_atomics=on"},
        place{"iwarp", on_fabric, sim::profile::iwarp, "&shared_keys=on"},
        place{"verbs", "verbs://127.0.0.1:0", sim::profile::connectx, "&shared_receives=on"},
        place{"encrypted", "tcp://127.0.0.1:0", sim::profile::connectx, "", true},
        place{"authenticated", on_fabric, sim::profile::connectx, "&encrypt=off", true}),
    testing::PrintToStringParamName());

TEST_P(shortages, any_one_allocation_may_fail) {
  EXPECT_EQ(fail_each(target::allocations, 1).size(), 1U);
}

TEST_P(shortages, memory_may_run_out_for_good_at_any_allocation) {
  EXPECT_EQ(fail_each(target::allocations, UINT64_MAX).size(), 1U);
}

TEST_P(shortages, any_one_system_call_may_fail) {
  const auto failed = fail_each(target::system_calls, 1);
  EXPECT_TRUE(failed.contains("epoll_ctl") && failed.contains("mmap"));
  EXPECT_EQ(failed.contains("accept4"), GetParam().url != on_fabric);
}

}  // namespace
}  // namespace rdmio::test
