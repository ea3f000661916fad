#include "sim/address.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

namespace rdmio::sim {
namespace {

constexpr std::size_t v4_offset = 12;

ip_address mapped(in_addr v4) {
  ip_address address;
  address.bytes[10] = address.bytes[11] = 0xff;
  std::memcpy(&address.bytes[v4_offset], &v4, sizeof v4);
  return address;
}

bool is_bound(const endpoint& local) {
  sockaddr_storage raw{};
  local.store(raw);
  const int probe = ::socket(raw.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return false;
  const bool taken = ::bind(probe, reinterpret_cast<const sockaddr*>(&raw), sizeof raw) != 0 &&
                     errno == EADDRINUSE;
  ::close(probe);
  return taken;
}

/// After its heading, the kernel's table has a line for each socket.
bool has_listener(const char* table, std::uint16_t port) {
  std::ifstream lines(table);
  std::string line;
  for (std::getline(lines, line); std::getline(lines, line);) {
    std::string number;
    std::string local;
    std::string remote;
    std::string state;
    std::istringstream(line) >> number >> local >> remote >> state;
    if (state == "0A" && std::stoul(local.substr(local.find(':') + 1), nullptr, 16) == port)
      return true;
  }
  return false;
}

}  // namespace

std::optional<ip_address> ip_address::parse(const std::string& text) {
  if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1) return mapped(v4);
  if (ip_address v6; inet_pton(AF_INET6, text.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

bool ip_address::is_v4() const {
  return std::memcmp(bytes.data(), mapped({}).bytes.data(), v4_offset) == 0;
}

bool ip_address::is_wildcard() const { return *this == ip_address{} || *this == mapped({}); }

bool ip_address::is_loopback() const {
  if (is_v4()) return bytes[v4_offset] == IN_LOOPBACKNET;
  return std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

std::optional<endpoint> endpoint::from(const sockaddr* socket_address) {
  if (socket_address == nullptr) return std::nullopt;
  if (socket_address->sa_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, socket_address, sizeof v4);
    return endpoint{mapped(v4.sin_addr), ntohs(v4.sin_port)};
  }
  if (socket_address->sa_family != AF_INET6) return std::nullopt;
  sockaddr_in6 v6{};
  std::memcpy(&v6, socket_address, sizeof v6);
  endpoint parsed{.address = {}, .port = ntohs(v6.sin6_port)};
  std::memcpy(parsed.address.bytes.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
  return parsed;
}

void endpoint::store(sockaddr_storage& storage) const {
  storage = {};
  if (address.is_v4()) {
    sockaddr_in v4{};
    v4.sin_family = AF_INET;
    v4.sin_port = htons(port);
    std::memcpy(&v4.sin_addr, &address.bytes[v4_offset], sizeof v4.sin_addr);
    std::memcpy(&storage, &v4, sizeof v4);
  } else {
    sockaddr_in6 v6{};
    v6.sin6_family = AF_INET6;
    v6.sin6_port = htons(port);
    std::memcpy(&v6.sin6_addr, address.bytes.data(), sizeof v6.sin6_addr);
    std::memcpy(&storage, &v6, sizeof v6);
  }
}

bool host_tcp_listens_at(const endpoint& local) {
  return is_bound(local) && (has_listener("/proc/thread-self/net/tcp", local.port) ||
                             has_listener("/proc/thread-self/net/tcp6", local.port));
}

}  // namespace rdmio::sim
