// What is tested on every transport, RDMA included. Each process costs seconds in the lab, so cases
// that say little about a transport are in the other files.

#include <fcntl.h>

#include <csignal>

#include "cli/fields.hpp"
#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

class serve : public on_endpoint {
 protected:
  static json_fields bench(const server& host, const std::string& test) {
    SCOPED_TRACE(test);
    const outcome ended = run(rdmio({"bench", test, host.url(), "--seconds", "0.1", "--json"}));
    EXPECT_TRUE(succeeded(ended));
    const json_fields report(ended.out);
    const auto& numbers = report.numbers;
    EXPECT_EQ(report.texts.at("/test"), test);
    EXPECT_EQ(report.texts.at("/transport"), GetParam().transport);
    EXPECT_GE(numbers.at("/messages"), 1);
    EXPECT_GE(numbers.at("/seconds"), 0.1);
    EXPECT_DOUBLE_EQ(numbers.at("/messages_per_s"),
                     numbers.at("/messages") / numbers.at("/seconds"));
    EXPECT_DOUBLE_EQ(numbers.at("/bytes_per_s"),
                     numbers.at("/messages_per_s") * numbers.at("/size"));
    return report;
  }
};

TEST_P(serve, ping_verifies_every_size) {
  const server host(url());
  for (const std::string size : {"0 bytes", "1 byte", "64 bytes", "4 KiB", "1 MiB"}) {
    const std::string typed = size == "1 byte" ? "1" : size;
    const outcome ended = run(rdmio({"ping", host.url(), "--count", "3", "--size", typed}));
    EXPECT_TRUE(succeeded(ended, "3 replies of " + size + " verified"));
    EXPECT_TRUE(succeeded(ended, " over " + GetParam().transport));
  }
  EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url(), "--count", "1", "--size", "64M"})),
                        "1 reply of 64 MiB verified"));
}

TEST_P(serve, every_bench_reports_its_fields) {
  const server host(url());
  for (const char* test : {"latency", "connect", "rpc"}) {
    const auto numbers = bench(host, test).numbers;
    EXPECT_EQ(numbers.at("/size"), 64);
    EXPECT_GT(numbers.at("/p50_ns"), 0);
    EXPECT_GE(numbers.at("/p99_ns"), numbers.at("/p50_ns"));
    EXPECT_LT(numbers.at("/p99_ns"), numbers.at("/seconds") * 1e9);
  }
  EXPECT_EQ(bench(host, "rate").numbers.at("/size"), 64);
  EXPECT_EQ(bench(host, "bandwidth").numbers.at("/size"), mib);
  EXPECT_EQ(bench(host, "echo").numbers.at("/size"), 64);
}

TEST_P(serve, bench_keeps_calls_in_flight_and_scatters_blocks) {
  const server host(url());
  EXPECT_TRUE(succeeded(
      run(rdmio({"bench", "rpc", host.url(), "--seconds", "0.05", "--in-flight", "64"})), "calls"));
  for (const char* test : {"write", "read"}) {
    EXPECT_TRUE(succeeded(run(rdmio({"bench", test, host.url(), "--seconds", "0.05", "--size",
                                     "500", "--working-set", "1500k"})),
                          "500 bytes"));
  }
}

TEST_P(serve, bench_holds_idle_connections_beside_its_own) {
  const process host(rdmio({"serve", url(), "--max-clients", "3"}));
  const auto with_idle = [&](const char* count) {
    return run(rdmio({"bench", "latency", host.address(), "--seconds", "0.05", "--idle", count}));
  };
  EXPECT_TRUE(succeeded(with_idle("2")));
  EXPECT_TRUE(failed(with_idle("3"), "too many clients"));
}

TEST_P(serve, outlives_a_killed_client) {
  const server host(url());
  const process client(rdmio({"ping", host.url(), "--count", "1000000000", "--size", "1M"}));
  wait_until("the client to connect", [&] { return !client.out().empty() || !client.running(); });
  client.signal(SIGKILL);
  EXPECT_EQ(client.wait().status, 128 + SIGKILL);
  EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url()})), "5 replies of 64 bytes verified"));
}

TEST_P(serve, its_death_fails_the_client_and_then_nobody_listens) {
  const process host(rdmio({"serve", url()}));
  const process client(rdmio({"ping", host.address(), "--count", "1000000000"}));
  wait_until("the client to connect", [&] { return !client.out().empty() || !client.running(); });
  host.signal(SIGKILL);
  EXPECT_TRUE(failed(client.wait(), "peer"));
  host.wait();
  EXPECT_TRUE(failed(run(rdmio({"ping", host.address()})), "listening"));
}

INSTANTIATE_ON_ENDPOINTS(serve);

class pipe : public on_endpoint {};

TEST_P(pipe, a_killed_sender_fails_the_receiver_whose_input_is_idle) {
  const channel idle = make_pipe();
  const channel output = make_pipe();
  const process receiver(rdmio({"pipe", "--listen", url()}),
                         {.in = idle.reader.get(), .out = output.writer.get()});
  const process sender(rdmio({"pipe", receiver.address()}),
                       {.in = open_file("/dev/zero", O_RDONLY).get()});
  EXPECT_EQ(read_up_to(output.reader, 100'000).size(), 100'000);
  // From here on the receiver's output is blocked too.
  sender.signal(SIGKILL);
  EXPECT_TRUE(failed(receiver.wait(), "the transfer is incomplete"));
}

INSTANTIATE_ON_ENDPOINTS(pipe);

}  // namespace
}  // namespace rdmio::test
