#pragma once

#include "campaign/fake_host.hpp"
#include "campaign/rig.hpp"
#include "campaign/two_hosts.hpp"
#include "support/pattern.hpp"

namespace rdmio::campaign {

using test::pattern;

inline constexpr std::size_t large = 4 * mib;

inline sim::profile on_time(sim::profile kind = {}) {
  kind.timing = sim::timing{};
  return kind;
}

/// The server is on the second loop.
class hosts : fake_host, public rig {
 public:
  explicit hosts(const std::vector<sim::device>& cards)
      : fake_host(cards),
        rig({.devices = cards},
            {.log = [this](const log_record& record) { (log += record.text) += '\n'; }}, 2),
        pairs_(cards.size() / 2) {}
  explicit hosts(std::size_t pairs, const sim::profile& kind = {})
      : hosts(cards_of_two_hosts(pairs, kind)) {}
  ~hosts() {
    offered_ = {};
    scene.end_loops();
  }

  /// `auto` and `verbs` meet on loopback.
  void open(const std::string& scheme = "auto", const std::string& query = {},
            const std::string& servers = {}) {
    const auto options = [&](char host, const std::string& own) {
      return "?device=" + device_list(host, pairs_) +
             (own.contains("transports") ? "" : "&transports=rdma,tcp") + own;
    };
    door = listen(scene.loop_at(1), scheme + "://*:0" + options('s', servers),
                  {.connection = {.psk = key}})
               .value();
    const std::string port = door.address().substr(door.address().rfind(':'));
    const std::string host = scheme == "rdma" ? "://198.18.0.1" : "://127.0.0.1";
    client = finish(connect(scene.loop_at(0), scheme + host + port + options('c', query),
                            {.connection = {.psk = key}}))
                 .value();
    server = finish(door.accept()).value();
  }

  /// Writes a window, and returns how many rails the client has then.
  std::uint64_t write(std::size_t rounds = 1) {
    if (!offered_.is_open()) {
      here = scene.loop_at(0).allocate(large).value();
      there = scene.loop_at(1).allocate(large).value();
      offered_ = offer(there, rights::read_write);
    }
    for (; rounds > 0; --rounds) {
      std::ranges::copy(std::as_bytes(std::span<const char>(pattern(large, ++writes_))),
                        here.data());
      EXPECT_OK(finish(client.write(here, remote())));
      EXPECT_TRUE(std::ranges::equal(here.bytes(), there.bytes()));
    }
    return client.stats().rails;
  }

  /// Until the rails have had the time to open.
  std::uint64_t warm_up(duration time = 300ms) {
    for (const duration end = scene.now() + time; scene.now() < end; scene.run_for(time / 6))
      write();
    return write();
  }

  duration time_exchange() {
    const duration start = scene.now();
    std::optional<duration> took;
    client.send("ping").then([](const result<>& sent) { EXPECT_OK(sent); });
    server.receive().then([&](const result<message>& got) {
      EXPECT_OK(got);
      took = scene.now() - start;
    });
    scene.run_until([&] { return took.has_value(); }, 1min);
    return took.value();
  }

  remote_window remote() const { return offered_.remote(); }

  /// For `open`.
  std::string key;
  std::string log;
  buffer here;
  buffer there;

 private:
  std::size_t pairs_;
  window offered_;
  std::size_t writes_ = 0;
};

}  // namespace rdmio::campaign
