// The command line, and failures that need no peer.

#include <fcntl.h>
#include <sched.h>

#include <csignal>

#include "cli/fields.hpp"
#include "cli/fixture.hpp"
#include "cli/histogram.hpp"

namespace rdmio::test {

std::vector<endpoint> endpoints() {
  const std::size_t archive_mib = RDMIO_ARCHIVE_MIB;
  return {{"tcp", any_tcp_port, "tcp", archive_mib},
          {"shm", "shm://rdmio-command-test-" + std::to_string(::getpid()), "shm", archive_mib},
          {"auto", "auto://127.0.0.1:0", "shm"}};
}

namespace {

TEST(usage, help_has_examples) {
  const outcome overview = run(rdmio({"--help"}));
  EXPECT_TRUE(succeeded(overview, "Examples:"));
  for (const std::string command :
       {"devices", "doctor", "serve", "ping", "bench", "verify", "pipe"}) {
    EXPECT_TRUE(succeeded(overview, "\n  " + command + ' '));
    EXPECT_TRUE(succeeded(run(rdmio({command, "--help"})), "Examples:\n  rdmio " + command));
  }
  EXPECT_TRUE(succeeded(run(rdmio({"--version"})), "rdmio " RDMIO_VERSION "\n"));
}

TEST(usage, mistakes_are_named) {
  const std::string url = any_tcp_port;
  const std::vector<std::pair<words, std::string>> mistakes{
      {{}, "no command"},
      {{"frobnicate"}, "frobnicate"},
      {{"ping"}, "URL"},
      {{"ping", url, "extra"}, "extra"},
      {{"ping", url, "--colour"}, "--colour"},
      {{"ping", url, "--size"}, "--size"},
      {{"ping", url, "--size", "lots"}, "\"lots\" is not a size"},
      {{"ping", url, "--size=-1"}, "not a size"},
      {{"ping", url, "--size", "2G"}, "1 GiB"},
      {{"ping", url, "--count", "0"}, "at least 1"},
      {{"ping", url, "--count", "1.5"}, "whole number"},
      {{"bench", "speed", url}, "latency, rate"},
      {{"bench", "rate"}, "URL"},
      {{"bench", "rate", url, "--seconds", "0"}, "above 0"},
      {{"bench", "rate", url, "--seconds", "nan"}, "not a time"},
      {{"bench", "rate", url, "--wait", "busy"}, "spin, adaptive, sleep"},
      {{"bench", "rate", url, "--beside", "1M"}, "only rpc"},
      {{"bench", "rate", url, "--in-flight", "2"}, "only rpc"},
      {{"bench", "rate", url, "--working-set", "1M"}, "only write and read"},
      {{"bench", "read", url, "--working-set", "4k"}, "to the working set"},
      {{"bench", "rpc", url, "--beside", "7"}, "at least 8 bytes"},
      {{"serve", url, "--cpu", "60000"}, "processor 60000"},
      {{"serve", url, "--cpu", "4294967296"}, "processor 4294967296"},
  };
  for (const auto& [arguments, text] : mistakes)
    EXPECT_TRUE(bad_usage(run(rdmio(arguments)), text));
}

TEST(usage, a_malformed_url_is_bad_usage) {
  const std::vector<std::pair<std::string, std::string>> urls{
      {"", "URL"},
      {"ftp://127.0.0.1:1", "ftp"},
      {"tcp://127.0.0.1", "port"},
      {"tcp://127.0.0.1:65536", "65536"},
      {"rdma://127.0.0.1:http", "port"},
      {"shm://", "name"},
      {"tcp://127.0.0.1:1?colour=red", "colour"},
      {"tcp://127.0.0.1:1?receive_window=wide", "wide"},
      {"\x1b[2J://127.0.0.1:1", "\\x1b"},
  };
  for (const auto& [url, text] : urls) {
    EXPECT_TRUE(bad_usage(run(rdmio({"ping", url})), text)) << url;
    EXPECT_TRUE(bad_usage(run(rdmio({"serve", url})), text)) << url;
  }
  EXPECT_TRUE(bad_usage(run(rdmio({"bench", "rate", "tcp://127.0.0.1"})), "port"));
  EXPECT_TRUE(bad_usage(run(rdmio({"pipe", "tcp://127.0.0.1"})), "port"));
  EXPECT_TRUE(bad_usage(run(rdmio({"pipe", "--listen", "tcp://127.0.0.1"})), "port"));
}

TEST(usage, sizes_and_times_are_read_as_people_type_them) {
  const server host(any_tcp_port);
  const auto measure = [&](const char* test, const char* size, const char* seconds) {
    return json_fields(run(rdmio({"bench", test, host.url(), "--size", size, "--seconds", seconds,
                                  "--json"}))
                           .out)
        .numbers;
  };
  const std::vector<std::pair<const char*, double>> sizes{
      {"64", 64},     {"4k", 4096},    {"4K", 4096},  {"4KiB", 4096},
      {"4 kB", 4096}, {"1M", 1 << 20}, {"1.5k", 1536}};
  for (const auto& [typed, size] : sizes)
    EXPECT_EQ(measure("rate", typed, "1ms").at("/size"), size);
  for (const char* typed : {"0.05", ".05", "0.05s", "50ms"}) {
    const double seconds = measure("latency", "64", typed).at("/seconds");
    EXPECT_GE(seconds, 0.05) << typed;
    EXPECT_LT(seconds, 40) << typed;
  }
  for (const char* test : {"latency", "rate", "bandwidth", "echo", "connect"}) {
    EXPECT_GE(measure(test, "0", "1ms").at("/messages"), 1) << test;
    EXPECT_GE(measure(test, "1", "1ms").at("/messages"), 1) << test;
  }
}

TEST(usage, pipelined_echo_finishes_at_sizes_around_the_window) {
  for (const endpoint& where : endpoints()) {
    const server host(where.url);
    for (const char* size : {"3M", "4M", "5M"}) {
      const words command{"bench", "echo", host.url(), "--size", size, "--seconds", "0.05"};
      EXPECT_TRUE(succeeded(run(rdmio(command)), "echoes/s")) << where << ' ' << size;
    }
  }
}

TEST(usage, bench_runs_on_several_connections_at_once) {
  const server host(any_tcp_port);
  for (const char* test : {"latency", "bandwidth", "echo", "write"}) {
    // Each connection handles at least one message, however short the time.
    const outcome ended = run(rdmio({"bench", test, host.url(), "--connections", "40", "--size",
                                     "4k", "--seconds", "1ms", "--json"}));
    ASSERT_TRUE(succeeded(ended));
    EXPECT_GE(json_fields(ended.out).numbers.at("/messages"), 40) << test;
  }
  const server small(any_tcp_port, {"--max-clients", "2"});
  EXPECT_TRUE(failed(run(rdmio({"bench", "rate", small.url(), "--connections", "3"})), "too many"));
}

TEST(usage, bench_rpc_reports_the_large_calls_beside_its_own) {
  for (const endpoint& where : endpoints()) {
    SCOPED_TRACE(where.name);
    const server host(where.url, {"--max-memory", "300M"});
    const auto beside = [&](const char* size, const char* option) {
      return run(
          rdmio({"bench", "rpc", host.url(), "--seconds", "0.05", "--beside", size, option}));
    };
    const outcome ended = beside("64M", "--json");
    ASSERT_TRUE(succeeded(ended));
    const auto numbers = json_fields(ended.out).numbers;
    EXPECT_EQ(numbers.at("/size"), 64);
    EXPECT_EQ(numbers.at("/beside_size"), 64 * mib);
    EXPECT_GE(numbers.at("/beside_calls"), 1);
    EXPECT_GT(numbers.at("/beside_p50_ns"), 0);
    EXPECT_TRUE(succeeded(beside("5M", "--plain"), "with replies of 5 MiB: median "));
    EXPECT_TRUE(failed(beside("65M", "--plain"), "max_message_size"));
    EXPECT_TRUE(failed(beside("301M", "--plain"), "--max-memory"));
  }
}

TEST(usage, every_wait_mode_gives_a_report) {
  for (const std::string mode : {"spin", "adaptive", "sleep"}) {
    const server host(any_tcp_port, {"--wait", mode});
    const outcome ended =
        run(rdmio({"bench", "latency", host.url(), "--seconds", "0.02", "--wait", mode}));
    EXPECT_TRUE(succeeded(ended, "latency over tcp, 64 bytes: "));
    EXPECT_TRUE(succeeded(ended, "half a round trip: median "));
  }
}

TEST(usage, cpu_pins_the_process) {
  const int cpu = ::sched_getcpu();
  const process host(rdmio({"serve", any_tcp_port, "--cpu", std::to_string(cpu)}));
  host.address();
  cpu_set_t allowed;
  ASSERT_EQ(::sched_getaffinity(host.id(), sizeof allowed, &allowed), 0);
  EXPECT_EQ(CPU_COUNT(&allowed), 1);
  EXPECT_TRUE(CPU_ISSET(cpu, &allowed));
}

TEST(usage, a_server_ends_cleanly_on_sigint_even_if_a_shell_had_it_ignored) {
  const process host(shell(R"(trap '' INT; exec "$0" serve "$1")", {any_tcp_port}));
  const process client(rdmio({"ping", host.address(), "--count", "1000000000"}));
  wait_until("the client to connect", [&] { return !client.out().empty(); });
  host.signal(SIGINT);
  EXPECT_TRUE(succeeded(host.wait()));
  EXPECT_TRUE(failed(client.wait(), "peer"));
}

TEST(usage, a_taken_address_fails) {
  const server host(any_tcp_port);
  EXPECT_TRUE(failed(run(rdmio({"serve", host.url()})), "in use"));
}

TEST(usage, output_that_cannot_be_written_fails) {
  const descriptor full = open_file("/dev/full", O_WRONLY);
  EXPECT_TRUE(failed(run(rdmio({"devices"}), {.out = full.get()}), "standard output"));
}

TEST(no_rdma, is_explained) {
  // Holds on a host with a card too.
  EXPECT_TRUE(failed(run(rdmio({"serve", "rdma://127.0.0.1:0?device=absent0"})), "RDMA device"));
  const outcome listed = run(rdmio({"devices", "--json"}));
  ASSERT_TRUE(succeeded(listed));
  const json_fields list(listed.out);
  if (list.texts.contains("/0/name")) {
    EXPECT_TRUE(succeeded(run(rdmio({"devices"})), list.texts.at("/0/name")));
    return;
  }
  EXPECT_EQ(listed.out, "[]\n");
  EXPECT_TRUE(succeeded(run(rdmio({"devices"})), "no RDMA device"));
  EXPECT_TRUE(failed(run(rdmio({"serve", "rdma://127.0.0.1:0"})), "no RDMA device"));
  EXPECT_TRUE(failed(run(rdmio({"ping", "rdma://127.0.0.1:7471"})), "no RDMA device"));
}

TEST(histogram, is_exact_for_short_times) {
  cli::histogram times;
  for (int value = 500; value > 0; --value) times.record(duration(value));
  EXPECT_EQ(times.least(), 1);
  EXPECT_EQ(times.quantile(0.5), 250);
  EXPECT_EQ(times.quantile(0.99), 495);
  EXPECT_EQ(times.most(), 500);
}

TEST(histogram, is_close_for_any_time) {
  for (std::int64_t value = 1; value < INT64_MAX / 3; value += value / 2 + 1) {
    cli::histogram times;
    for (const duration time : {duration::zero(), duration(value), duration::max()}) {
      times.record(time);
    }
    const auto exact = static_cast<double>(value);
    EXPECT_NEAR(times.quantile(0.5), exact, exact * 0.002);
  }
}

}  // namespace
}  // namespace rdmio::test
