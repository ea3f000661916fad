// The command against programs other than itself, good and faulty. They run in this process.

#include <rdmio/rdmio.hpp>

#include "cli/fields.hpp"
#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;

class peer : public testing::Test {
 protected:
  using responder = std::function<std::string(std::string_view)>;

  template <class Operation>
  auto finish(Operation work) {
    return loop_.run(std::move(work).timeout(patience));
  }

  connection join(const std::string& url, std::string_view greeting = {}) {
    return finish(connect(loop_, url, {.greeting = greeting})).value();
  }

  /// Runs the command, with our URL added, against a server that replies with `respond`, if any.
  outcome against(words arguments, const responder& respond, const listen_options& options = {},
                  const streams& given = {}) {
    listener entrance = listen(loop_, any_tcp_port, options).value();
    arguments.push_back(entrance.address());
    const process client(rdmio(std::move(arguments)), given);
    task_group serving(loop_);
    serving.spawn(answer(entrance, respond));
    wait_until("the command to end", [&] {
      loop_.run(loop_.sleep(20ms)).value();
      return !client.running();
    });
    return client.wait();
  }

  loop loop_;

 private:
  static task<> answer(listener& entrance, const responder& respond) {
    auto client = co_await entrance.accept();
    if (!client) co_return;
    while (auto request = co_await client->receive()) {
      if (!respond) continue;
      const std::string reply = respond(request->text());
      (void)co_await client->send(reply);
    }
    (void)co_await client->close();
  }
};

std::string unchanged(std::string_view request) { return std::string(request); }

TEST_F(peer, serve_echoes_for_any_greeting) {
  const server host(any_tcp_port);
  for (const char* greeting : {"", "my program", "rdmio-bench/1 sink", "rdmio-bench/1 sink -1",
                               "rdmio-bench/1 sink 99999999999", "rdmio-bench/2 sink 5"}) {
    connection client = join(host.url(), greeting);
    ASSERT_TRUE(finish(client.send("hello")));
    EXPECT_EQ(finish(client.receive()).value().text(), "hello") << greeting;
    EXPECT_TRUE(finish(client.close()));
  }
}

TEST_F(peer, serve_drops_a_client_that_exceeds_the_size_it_named) {
  const server host(any_tcp_port);
  connection client = join(host.url(), "rdmio-bench/1 echo 4");
  ASSERT_TRUE(finish(client.send("hello")));
  EXPECT_EQ(finish(client.receive()).error(), errc::end_of_stream);
  EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url()})), "verified"));
}

TEST_F(peer, serve_limits_its_clients) {
  const server host(any_tcp_port, {"--max-clients", "1"});
  connection first = join(host.url());
  ASSERT_TRUE(finish(first.send("hello")));
  ASSERT_TRUE(finish(first.receive()));
  EXPECT_TRUE(failed(run(rdmio({"ping", host.url()})), "--max-clients"));
  first.abort();
  wait_until("room", [&] { return run(rdmio({"ping", host.url()})).status == 0; });
}

TEST_F(peer, serve_limits_the_memory_that_clients_can_hold) {
  const server host(any_tcp_port, {"--max-memory", "10M"});
  const words large_ping = rdmio({"ping", host.url(), "--count", "1", "--size", "8M"});
  // Its reply is larger than the window, so it stays in the server until we receive.
  connection hoarder = join(host.url());
  ASSERT_TRUE(finish(hoarder.send(std::string(8 * mib, 'x'))));
  ASSERT_TRUE(finish(hoarder.flush()));

  EXPECT_TRUE(failed(run(large_ping), "peer"));
  EXPECT_TRUE(
      failed(run(rdmio({"bench", "bandwidth", host.url(), "--size", "8M"})), "--max-memory"));
  EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url()})), "verified"));
  EXPECT_EQ(finish(hoarder.receive()).value().size(), 8 * mib);
  EXPECT_TRUE(succeeded(run(large_ping), "verified"));
}

TEST_F(peer, serve_releases_what_killed_clients_held) {
  const server host(any_tcp_port);
  const std::size_t at_rest = host.open_descriptors();
  for (const char* test : {"latency", "rate", "bandwidth", "echo"}) {
    const process client(rdmio({"bench", test, host.url(), "--seconds", "1000"}));
    wait_until("the client to connect", [&] { return host.open_descriptors() > at_rest; });
    loop_.run(loop_.sleep(30ms)).value();
    EXPECT_TRUE(client.running()) << client.err();
  }
  wait_until("the server to let go", [&] { return host.open_descriptors() == at_rest; });
  EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url()})), "verified"));
}

TEST_F(peer, messages_past_64_mib_need_the_query_at_the_server) {
  const auto ping = [](const server& host) {
    return run(rdmio({"ping", host.url(), "--count", "1", "--size", "65M"}));
  };
  EXPECT_TRUE(failed(ping(server(any_tcp_port)), "max_message_size"));
  const server roomy(std::string(any_tcp_port) + "?max_message_size=1G");
  EXPECT_TRUE(succeeded(ping(roomy), "1 reply of 65 MiB verified"));
}

TEST_F(peer, ping_names_the_offset_of_a_wrong_byte) {
  int count = 0;
  const auto flip_in_third = [&](std::string_view request) {
    std::string reply(request);
    if (++count == 3) reply[4001] ^= 1;
    return reply;
  };
  EXPECT_TRUE(failed(against({"ping", "--size", "4k"}, flip_in_third),
                     "message 3 of 5: the reply is wrong at offset 4001"));
}

TEST_F(peer, ping_notices_a_short_a_long_a_stale_and_a_reordered_reply) {
  const auto shorter = [](std::string_view request) { return std::string(request.substr(0, 63)); };
  EXPECT_TRUE(failed(against({"ping"}, shorter), "offset 63: it has 63 bytes instead of 64"));
  const auto longer = [](std::string_view request) { return std::string(request) + 'x'; };
  EXPECT_TRUE(failed(against({"ping", "--size", "0"}, longer), "offset 0"));

  std::string first;
  const auto stale = [&](std::string_view request) {
    if (first.empty()) first = request;
    return first;
  };
  EXPECT_TRUE(failed(against({"ping", "--size", "1"}, stale), "message 2 of 5"));

  const auto swapped = [](std::string_view request) {
    std::string reply(request);
    std::swap_ranges(&reply[mib / 4], &reply[mib / 2], &reply[mib / 2]);
    return reply;
  };
  EXPECT_TRUE(failed(against({"ping", "--size", "1M"}, swapped), "offset 262144"));
}

TEST_F(peer, a_silent_server_runs_into_the_timeout) {
  EXPECT_TRUE(failed(against({"ping", "--timeout", "50ms"}, {}), "no reply within 50 ms"));
  for (const char* test : {"latency", "echo"}) {
    EXPECT_TRUE(failed(against({"bench", test, "--seconds", "1ms", "--timeout", "50ms"}, {}),
                       "no reply within 50 ms"));
  }
}

TEST_F(peer, latency_is_half_of_a_round_trip) {
  const auto slow = [](std::string_view request) {
    ::usleep(20'000);
    return std::string(request);
  };
  const json_fields report(against({"bench", "latency", "--seconds", "0.2", "--json"}, slow).out);
  const double mean_round_trip = 1e9 / report.numbers.at("/messages_per_s");
  EXPECT_GT(report.numbers.at("/p99_ns"), 5e6);
  // Fewer than half of any samples can exceed twice their mean, but a whole round trip would
  // come out near the mean.
  EXPECT_LT(report.numbers.at("/p50_ns"), 0.9 * mean_round_trip);
}

TEST_F(peer, bench_reports_nothing_that_the_server_did_not_confirm) {
  const auto zeros = [](std::string_view request) { return std::string(request.size(), '\0'); };
  for (const char* test : {"latency", "echo"}) {
    EXPECT_TRUE(failed(against({"bench", test, "--seconds", "1ms"}, zeros), "wrong at offset 0"));
  }

  // It claims to be the sink, and replies too early with a count that is too high.
  const auto boast = [](std::string_view) { return std::string("999999999"); };
  EXPECT_TRUE(failed(against({"bench", "bandwidth", "--plain", "--seconds", "1ms"}, boast,
                             {.greeting = "rdmio-bench/1 sink 1048576"}),
                     "but the server confirmed 999999999"));
}

TEST_F(peer, text_from_a_peer_is_escaped) {
  const listen_options greeter{.greeting = "\x1b[2J"};
  EXPECT_TRUE(failed(against({"bench", "rate"}, unchanged, greeter),
                     "needs `rdmio serve`, but this server replied \"\\x1b[2J\""));
  EXPECT_TRUE(failed(against({"pipe"}, unchanged, greeter),
                     "not `rdmio pipe --listen`: it replied \"\\x1b[2J\""));
  const listen_options rejecter{
      .filter = [](const connect_request&) { return verdict::reject("\x1b[2J"); }};
  EXPECT_TRUE(failed(against({"ping"}, unchanged, rejecter), "\\x1b[2J"));
}

std::string frame(char kind, std::uint64_t value) {
  std::string bytes(1, kind);
  for (int shift = 0; shift < 56; shift += 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

TEST_F(peer, pipe_checks_every_frame) {
  constexpr char data = 1;
  constexpr char end = 2;
  constexpr char written = 3;
  constexpr char gave_up = 4;
  const std::string broken = "broke the protocol";
  const std::vector<std::pair<std::string, std::string>> cases{
      {frame(9, 0), broken},
      {frame(data, 0), broken},
      {frame(data, 512 * 1024 + 1), broken},
      {frame(gave_up, 1025), broken},
      {frame(end, 1), broken},
      {frame(written, 0), broken},
      {frame(end, 0) + frame(data, 1) + 'x', broken},
      {frame(gave_up, 4) + "\x1b[2J", "the peer failed: \\x1b[2J"},
      {frame(data, 2) + 'x', "incomplete"},
      {frame(end, 0), "incomplete"},
  };
  for (const auto& [bytes, complaint] : cases) {
    const process receiver(rdmio({"pipe", "--listen", any_tcp_port}),
                           {.in = make_file("abc").get()});
    connection sender = join(receiver.address(), "rdmio-pipe/1");
    ASSERT_TRUE(finish(sender.send(bytes)));
    const auto ended = finish(sender.shutdown());
    EXPECT_TRUE(ended || ended.error() == errc::peer_lost) << ended.error();
    EXPECT_TRUE(failed(receiver.wait(), complaint)) << testing::PrintToString(bytes);
  }
}

}  // namespace
}  // namespace rdmio::test
