#include "campaign/fake_host.hpp"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>

#include <deque>

namespace {

struct interface {
  std::string name;
  sockaddr_in address;
  sockaddr_in mask;
  ifaddrs entry;
};

std::deque<interface>& interfaces() {
  static std::deque<interface> all;
  return all;
}

template <class Function>
Function* next_after_ours(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// These take the place of the C library's.
int list_interfaces(ifaddrs** first) asm("getifaddrs");
void free_interfaces(ifaddrs* first) asm("freeifaddrs");
int read_limit(__rlimit_resource resource, rlimit* limit) asm("getrlimit");

int list_interfaces(ifaddrs** first) {
  if (interfaces().empty()) return next_after_ours<int(ifaddrs**)>("getifaddrs")(first);
  *first = &interfaces().front().entry;
  return 0;
}

void free_interfaces(ifaddrs* first) {
  if (interfaces().empty()) next_after_ours<void(ifaddrs*)>("freeifaddrs")(first);
}

int read_limit(__rlimit_resource resource, rlimit* limit) {
  if (resource != RLIMIT_MEMLOCK || interfaces().empty())
    return ::prlimit(0, resource, nullptr, limit);
  *limit = {RLIM_INFINITY, RLIM_INFINITY};
  return 0;
}

namespace rdmio::campaign {

fake_host::fake_host(const std::vector<sim::device>& cards) {
  ifaddrs* previous = nullptr;
  for (const sim::device& card : cards) {
    interface& added = interfaces().emplace_back();
    added.name = "net-" + card.name;
    added.address = {AF_INET, 0, {::inet_addr(card.address.c_str())}, {}};
    added.mask = {AF_INET, 0, {::inet_addr("255.255.255.0")}, {}};
    added.entry.ifa_name = added.name.data();
    added.entry.ifa_flags = IFF_UP | IFF_RUNNING;
    added.entry.ifa_addr = reinterpret_cast<sockaddr*>(&added.address);
    added.entry.ifa_netmask = reinterpret_cast<sockaddr*>(&added.mask);
    if (previous != nullptr) previous->ifa_next = &added.entry;
    previous = &added.entry;
  }
}

fake_host::~fake_host() { interfaces().clear(); }

}  // namespace rdmio::campaign
