#include "base/ip_address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

// sockaddr_in and sockaddr_in6 keep the port in the same place.
constexpr std::size_t port_offset = offsetof(sockaddr_in, sin_port);
static_assert(port_offset == offsetof(sockaddr_in6, sin6_port));

socklen_t size_of(int family) noexcept {
  return family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::span<const std::byte> host_bytes(const ip_address& address) noexcept {
  const auto* const raw = reinterpret_cast<const std::byte*>(address.get());
  if (address.family() == AF_INET6)
    return {raw + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)};
  return {raw + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)};
}

std::optional<ip_address> if_internet(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
    return std::nullopt;
  sockaddr_storage raw{};
  std::memcpy(&raw, address, size_of(address->sa_family));
  return ip_address(raw);
}

result<std::vector<ip_address>> resolve(const std::string& host, std::uint16_t port, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &first);
  if (status == EAI_SYSTEM) return system_failure("cannot look up the host name");
  if (status == EAI_MEMORY) return failure(out_of_memory());
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, &::freeaddrinfo);

  std::vector<ip_address> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const auto address = if_internet(entry->ai_addr);
    if (address && std::ranges::count(found, address->with_port(port)) == 0)
      found.push_back(address->with_port(port));
  }
  if (!found.empty()) return found;
  return failure(errc::unreachable, "cannot look up the host name " + quote(host) + ": " +
                                        ::gai_strerror(status != 0 ? status : EAI_NONAME));
}

/// Calls `visit` with each address of the interfaces that are up, and its entry.
template <class Visit>
void for_each_own_address(Visit visit) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, &::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto address = if_internet(entry->ifa_addr);
    if (address && (entry->ifa_flags & IFF_UP) != 0) visit(*address, *entry);
  }
}

}  // namespace

ip_address::ip_address(const sockaddr_storage& raw) noexcept : raw_(raw) {
  sockaddr_in6 six{};
  std::memcpy(&six, &raw, sizeof six);
  if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) return;
  sockaddr_in four{};
  four.sin_family = AF_INET;
  four.sin_port = six.sin6_port;
  std::memcpy(&four.sin_addr, &six.sin6_addr.s6_addr[12], sizeof four.sin_addr);
  raw_ = {};
  std::memcpy(&raw_, &four, sizeof four);
}

ip_address ip_address::wildcard(int family, std::uint16_t port) noexcept {
  sockaddr_storage raw{};
  raw.ss_family = static_cast<sa_family_t>(family);
  return ip_address(raw).with_port(port);
}

bool ip_address::operator==(const ip_address& other) const noexcept {
  return std::memcmp(&raw_, &other.raw_, size()) == 0;
}

std::optional<ip_address> ip_address::from_literal(const std::string& host, std::uint16_t port) {
  const auto found = resolve(host, port, AI_NUMERICHOST);
  return found ? std::optional(found->front()) : std::nullopt;
}

result<std::vector<ip_address>> ip_address::look_up(const std::string& host, std::uint16_t port) {
  return resolve(host, port, 0);
}

std::uint32_t ip_address::interface_index() const {
  std::uint32_t index = 0;
  for_each_own_address([&](const ip_address& own, const ifaddrs& entry) {
    if (own.host() == host()) index = ::if_nametoindex(entry.ifa_name);
  });
  return index;
}

std::optional<ip_address> ip_address::routed_source() const noexcept {
  const descriptor probe(::socket(family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::connect(probe.get(), get(), size()) != 0) return std::nullopt;
  return local_end(probe.get()).with_port(0);
}

ip_address ip_address::local_end(int socket) noexcept {
  sockaddr_storage raw{};
  socklen_t size = sizeof raw;
  ::getsockname(socket, reinterpret_cast<sockaddr*>(&raw), &size);
  return ip_address(raw);
}

ip_address ip_address::peer_end(int socket) noexcept {
  sockaddr_storage raw{};
  socklen_t size = sizeof raw;
  ::getpeername(socket, reinterpret_cast<sockaddr*>(&raw), &size);
  return ip_address(raw);
}

ip_address::ip_address(const bytes& host, std::uint16_t port) noexcept {
  raw_.ss_family = AF_INET6;
  std::memcpy(reinterpret_cast<char*>(&raw_) + offsetof(sockaddr_in6, sin6_addr), host.data(),
              host.size());
  *this = ip_address(raw_).with_port(port);
}

ip_address::bytes ip_address::to_bytes() const noexcept {
  bytes whole{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  const auto own = host_bytes(*this);
  std::memcpy(&whole[whole.size() - own.size()], own.data(), own.size());
  return whole;
}

socklen_t ip_address::size() const noexcept { return size_of(family()); }

std::string ip_address::host() const {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t ip_address::port() const noexcept {
  std::uint16_t field = 0;
  std::memcpy(&field, reinterpret_cast<const char*>(&raw_) + port_offset, sizeof field);
  return ntohs(field);
}

ip_address ip_address::with_port(std::uint16_t port) const noexcept {
  ip_address changed = *this;
  const std::uint16_t field = htons(port);
  std::memcpy(reinterpret_cast<char*>(&changed.raw_) + port_offset, &field, sizeof field);
  return changed;
}

std::vector<interface_address> interface_address::all() {
  std::vector<interface_address> found;
  for_each_own_address([&](const ip_address& own, const ifaddrs& entry) {
    found.push_back(
        {own, if_internet(entry.ifa_netmask), entry.ifa_name != nullptr ? entry.ifa_name : ""});
  });
  return found;
}

bool interface_address::is_on_subnet_of(const ip_address& other) const noexcept {
  if (!mask || other.family() != address.family()) return false;
  const auto ours = host_bytes(address);
  const auto theirs = host_bytes(other);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (((ours[i] ^ theirs[i]) & host_bytes(*mask)[i]) != std::byte{}) return false;
  }
  return true;
}

result<void> check_zone(const std::string& host) {
  const auto percent = host.find('%');
  const std::string bare = host.substr(0, percent);
  in6_addr address{};
  if (::inet_pton(AF_INET6, bare.c_str(), &address) != 1) return {};
  const std::string zone = percent != std::string::npos ? host.substr(percent + 1) : "";
  if (!IN6_IS_ADDR_LINKLOCAL(&address)) {
    if (percent == std::string::npos || ip_address::from_literal(host, 0)) return {};
    return failure(errc::invalid_argument,
                   "only a link-local address has a zone (write [" + bare + "])");
  }
  if (zone.empty()) {
    return failure(
        errc::invalid_argument,
        "a link-local address needs a zone, which names its interface, as in [" + bare + "%eth0]");
  }
  std::array<char, IF_NAMESIZE> name{};
  const auto index = parse_count(zone);
  if (::if_nametoindex(zone.c_str()) != 0 ||
      (index && *index <= UINT32_MAX &&
       ::if_indextoname(static_cast<unsigned>(*index), name.data()) != nullptr))
    return {};
  return failure(errc::invalid_argument,
                 "the zone " + quote(zone) + " is no interface of this host (see `ip link`)");
}

}  // namespace rdmio::detail
