#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "support/usage.hpp"
#include "transport/fixture.hpp"
#include "transport/tcp/tcp_liveness.hpp"

namespace rdmio::test {
namespace {

using tcp = transport_case;

TEST_F(tcp, foreign_clients_are_dropped_and_the_server_serves_on) {
  // With so long a timeout, only seeing that they are foreign can drop them.
  serve("tcp://127.0.0.1:0", {.handshake_timeout = 1h});
  std::vector requests{"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"s, std::string(64, '\0'),
                       std::string(64, '\xff')};
  for (std::size_t seed = 0; seed < 50; ++seed) requests.push_back(pattern(4096, seed));
  for (const std::string& request : requests) {
    const descriptor client = bare_tcp_client(listener_.address());
    write_to(client, request);
    wait_for_hang_up(client);
  }
  EXPECT_TRUE(serves(listener_.address()));
}

TEST_F(tcp, silent_clients_past_the_limit_displace_each_other_and_nobody_else) {
  const descriptor_limit enough(4096);
  serve("tcp://127.0.0.1:0", {.backlog = 64, .handshake_timeout = 1h});
  const std::size_t memory_before = memory_footprint();
  std::vector<descriptor> silent;
  for (int i = 0; i < 1100; ++i) {
    silent.push_back(bare_tcp_client(listener_.address()));
    loop_.poll();
  }
  wait_for_hang_up(silent.front());
  EXPECT_LT(memory_footprint(), memory_before + silent.size() * 8192);
  EXPECT_TRUE(serves(listener_.address()));
}

TEST_F(tcp, a_handshake_that_stalls_is_dropped_at_its_timeout) {
  serve("tcp://127.0.0.1:0?handshake_timeout=50ms");
  const descriptor client = bare_tcp_client(listener_.address());
  const time_point start = loop_.now();
  write_to(client, "\x14\0\0\0\x40\0\0\0RDMO"sv);
  wait_for_hang_up(client);
  EXPECT_GE(loop_.now() - start, 50ms);
}

TEST_F(tcp, running_out_of_descriptors_neither_spins_nor_ends_the_listener) {
  serve("tcp://127.0.0.1:0");
  ASSERT_TRUE(serves(listener_.address()));
  run(loop_.sleep(20ms)).value();
  const descriptor waiting = bare_tcp_client(listener_.address());
  {
    const descriptor_limit few(open_descriptors() + 8);
    std::vector<descriptor> hoard;
    while (descriptor copy{::fcntl(waiting.get(), F_DUPFD_CLOEXEC, 0)})
      hoard.push_back(std::move(copy));
    const duration used_before = processor_time();
    loop_.run(loop_.sleep(500ms)).value();
    const duration used = processor_time() - used_before;
    // Sanitizers need descriptors to report.
    hoard.clear();
    EXPECT_LT(used, 100ms);
  }
  EXPECT_TRUE(serves(listener_.address()));
}

TEST_F(tcp, a_client_without_descriptors_is_told_the_fix) {
  serve("tcp://127.0.0.1:0");
  ASSERT_TRUE(serves(listener_.address()));
  const auto refused = [this] {
    const descriptor_limit none(0);
    return dial(listener_.address());
  }();
  EXPECT_FAILS(refused, errc::no_resources, "ulimit -n");
}

TEST_F(tcp, a_foreign_or_silent_server_is_named) {
  std::string url;
  const descriptor server = bare_tcp_server(url);
  pending answered(loop_, connect(loop_, url));
  run(loop_.readable(server.get())).value();
  const descriptor accepted(::accept4(server.get(), nullptr, nullptr, SOCK_CLOEXEC));
  write_to(accepted, "HTTP/1.1 400 Bad Request\r\n\r\n");
  EXPECT_FAILS(answered.wait(), errc::protocol, "does not speak rdmio");
  EXPECT_FAILS(dial(url + "?timeout=200ms"), errc::timed_out,
               "after 200 ms while waiting for the server");
}

TEST_F(tcp, names_and_wildcards_work) {
  serve("tcp://*:0");
  const std::string port = listener_.address().substr(listener_.address().rfind(':'));
  EXPECT_TRUE(serves("tcp://localhost" + port));
  EXPECT_TRUE(serves("TCP://127.0.0.1" + port));
  EXPECT_FAILS(listen(loop_, "tcp://127.0.0.1" + port), errc::address_in_use, port);
}

TEST_F(tcp, a_stalled_loop_that_shares_a_listener_is_passed_over_before_clients_pile_up) {
  const descriptor_limit enough(4096);
  serve("tcp://127.0.0.1:0");
  loop stalled;
  const listener idle = listen(stalled, listener_.share()).value();
  std::vector<descriptor> silent;
  for (int i = 0; i < 512; ++i) {
    silent.push_back(bare_tcp_client(listener_.address()));
    loop_.poll();
  }
  EXPECT_TRUE(serves(listener_.address()));
  EXPECT_TRUE(serves(listener_.address()));
}

TEST_F(tcp, a_burst_of_middling_messages_shares_its_writes) {
  serve("tcp://127.0.0.1:0");
  connection client = dial(listener_.address()).value();
  connection server = run(listener_.accept()).value();
  const std::uint64_t writes = client.stats().doorbells;
  constexpr std::size_t size = 33'001;
  for (std::size_t i = 0; i < 8; ++i) ASSERT_OK(client.try_send(pattern(size, i)));
  for (std::size_t i = 0; i < 8; ++i)
    EXPECT_TRUE(run(server.receive()).value().text() == pattern(size, i)) << i;
  EXPECT_LT(client.stats().doorbells - writes, 8);
}

TEST_F(tcp, connections_within_a_host_are_not_paced) {
  serve("tcp://127.0.0.1:0");
  const connection client = dial(listener_.address()).value();
  const connection server = run(listener_.accept()).value();
  int unpaced = 0;
  for (int socket = 0; socket < 1024; ++socket) {
    std::array<char, 16> name{};
    socklen_t size = name.size();
    if (::getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size) == 0)
      unpaced += name.data() == "reno"sv ? 1 : 0;
  }
  EXPECT_GE(unpaced, 2);
}

TEST(tcp_keepalive, survives_a_lost_probe_whatever_the_timeout) {
  for (duration timeout = 100ms; timeout <= 1h; timeout += timeout < 1min ? 100ms : 1min) {
    const descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    const detail::tcp_liveness watching(socket.get(), timeout);
    int probes = 0;
    socklen_t size = sizeof probes;
    ASSERT_EQ(::getsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPCNT, &probes, &size), 0);
    ASSERT_GE(probes, 2) << timeout.count() << " ns";
  }
}

TEST_F(tcp, connections_that_have_been_busy_keep_no_buffer_while_idle) {
  serve("tcp://127.0.0.1:0");
  std::vector<connection> ends;
  const std::size_t memory_before = memory_footprint();
  const std::string filler = pattern(30'000);
  for (int i = 0; i < 200; ++i) {
    connection client = dial(listener_.address()).value();
    connection server = run(listener_.accept()).value();
    for (int round = 0; round < 3; ++round) {
      ASSERT_OK(run(client.send(filler)));
      ASSERT_OK(run(server.receive()));
    }
    ends.push_back(std::move(client));
    ends.push_back(std::move(server));
  }
  EXPECT_LT(memory_footprint(), memory_before + ends.size() * 8192 + (1 << 20));
}

}  // namespace
}  // namespace rdmio::test
