#include "transport/fixture.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <system_error>

#include "base/ip_address.hpp"

namespace rdmio::test {
namespace {

using detail::ip_address;

void must(bool worked, const char* what) {
  if (!worked) throw std::system_error(errno, std::generic_category(), what);
}

ip_address loopback(std::uint16_t port) { return *ip_address::from_literal("127.0.0.1", port); }

}  // namespace

testing::AssertionResult transport_case::serves(const std::string& url) {
  auto client = dial(url);
  if (!client) return is_success(failure_of(client));
  auto server = run(listener_.accept()).value();
  constexpr std::size_t size = 1 << 20;
  const auto [sent, got] = run(when_all(client->send(pattern(size)), server.receive()));
  if (got && !is_pattern(got->text(), size))
    return testing::AssertionFailure() << "wrong bytes arrived";
  return is_success(sent ? failure_of(got) : failure_of(sent));
}

std::string transport_case::read_from(const descriptor& socket) {
  run(loop_.readable(socket.get())).value();
  std::string bytes(4096, '\0');
  bytes.resize(std::max<ssize_t>(0, ::recv(socket.get(), bytes.data(), bytes.size(), 0)));
  return bytes;
}

void transport_case::wait_for_hang_up(const descriptor& socket) {
  while (!read_from(socket).empty()) {
  }
}

void in_child(const std::function<void()>& work) {
  std::fflush(stdout);
  const pid_t child = ::fork();
  if (child == 0) {
    EXPECT_NO_THROW(work());
    std::fflush(stdout);
    ::_exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  must(::waitpid(child, &status, 0) == child, "waitpid");
  EXPECT_EQ(status, 0);
}

std::string unique_shm_url() {
  static int taken = 0;
  return "shm://transport-" + std::to_string(::getpid()) + '-' + std::to_string(++taken);
}

descriptor bare_tcp_client(const std::string& url) {
  const ip_address server = loopback(detail::parse_url(url).value().port);
  descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  must(::connect(socket.get(), server.get(), server.size()) == 0, "connect");
  return socket;
}

descriptor bare_tcp_server(std::string& url) {
  const ip_address any = loopback(0);
  descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  must(::bind(socket.get(), any.get(), any.size()) == 0 && ::listen(socket.get(), 8) == 0,
       "listen");
  url = ip_address::local_end(socket.get()).to_url(detail::url_scheme::tcp);
  return socket;
}

void write_to(const descriptor& socket, std::string_view bytes) {
  must(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes), "send");
}

descriptor_limit::descriptor_limit(rlim_t limit) {
  must(::getrlimit(RLIMIT_NOFILE, &previous_) == 0, "getrlimit");
  const rlimit changed{limit, std::max(limit, previous_.rlim_max)};
  must(::setrlimit(RLIMIT_NOFILE, &changed) == 0, "setrlimit");
}

}  // namespace rdmio::test
