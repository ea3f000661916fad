#include "connection/opening/listening.hpp"

#include <algorithm>
#include <random>

#include "base/failure.hpp"
#include "path/schemes.hpp"
#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {
namespace {

/// With shm and TCP, this many still fit a `routes` frame.
constexpr std::size_t most_rdma_routes = max_routes - 2;

result<std::vector<ip_address>> addresses_for(const url& address) {
  if (!address.host.empty()) {
    if (const auto zoned = check_zone(address.host); !zoned) return failure(zoned.error());
    return ip_address::look_up(address.host, address.port);
  }
  std::vector wildcards{ip_address::wildcard(AF_INET6, address.port),
                        ip_address::wildcard(AF_INET, address.port)};
  if (!transport_of(address.scheme).dual_stack) std::swap(wildcards.front(), wildcards.back());
  return wildcards;
}

/// With IPv6 off a socket can still be bound to ::, but dialling that needs ::1.
ip_address as_dialled(const ip_address& bound) {
  if (bound.family() != AF_INET6 || !bound.is_wildcard()) return bound;
  return std::ranges::count(ip_address::of_this_host(), "::1", &ip_address::host) > 0
             ? bound
             : ip_address::wildcard(AF_INET, bound.port());
}

class builder {
 public:
  builder(loop_core& loop, const listen_settings& settings, acceptor_events& events)
      : loop_(loop), settings_(settings), events_(events) {
    std::random_device entropy;
    for (std::uint64_t& half : made_.offered.listener_id)
      half = std::uint64_t{entropy()} << 32 | entropy();
  }

  result<listening> build() && {
    const url& address = settings_.address;
    made_.address = to_string(address);
    const auto started =
        address.scheme == url_scheme::shm ? add_shm(address.host) : add_addresses();
    if (!started)
      return failure(in_context("cannot listen on " + to_string(address), started.error()));
    return std::move(made_);
  }

 private:
  result<void> add_addresses() {
    const auto candidates = addresses_for(settings_.address);
    if (!candidates) return failure(candidates.error());
    result<std::vector<ip_address>> bound;
    for (int tries = settings_.address.port == 0 ? most_tries_for_a_port : 1; tries > 0; --tries) {
      made_.acceptors.clear();
      bound = bind_all(*candidates);
      if (bound || bound.error() != errc::address_in_use) break;
    }
    if (!bound) return failure(bound.error());
    const url_scheme scheme = settings_.address.scheme;
    made_.address = as_dialled(bound->front()).to_url(scheme);
    if (scheme == url_scheme::automatic) return add_beside(*bound);
    for (const ip_address& each : *bound)
      offer(transport_of(scheme).kind, as_dialled(each).to_url(scheme));
    return {};
  }

  /// Listens on those that this host has, all with one port. For `auto://` that is over TCP, where
  /// clients meet the listener even if they may not stay on it.
  result<std::vector<ip_address>> bind_all(const std::vector<ip_address>& candidates) {
    const url_scheme scheme = settings_.address.scheme;
    std::vector<ip_address> bound;
    std::optional<error> first_failure;
    for (const ip_address& address : candidates) {
      endpoint at{bound.empty() ? address : address.with_port(bound.front().port())};
      const auto started = listen_on(scheme, at, !bound.empty());
      if (started) {
        bound.push_back(at.address);
        if (address.is_wildcard() && transport_of(scheme).dual_stack) break;
      } else if (started.error() == errc::address_in_use || started.error() == errc::no_resources) {
        // Moving on from a taken address would hide a second server behind the same name.
        return failure(started.error());
      } else if (!first_failure) {
        first_failure = started.error();
      }
    }
    if (bound.empty()) return failure(*first_failure);
    return bound;
  }

  result<void> listen_on(url_scheme scheme, endpoint& at, bool one_family = false) {
    auto started = transport_of(scheme).listen(loop_, at, one_family, settings_.link, events_);
    if (!started) return failure(started.error());
    made_.acceptors.push_back(std::move(*started));
    return {};
  }

  void offer(transport_kind kind, const std::string& address) {
    made_.addresses.push_back(address);
    made_.offered.entries.push_back({kind, true, address});
  }

  void decline(transport_kind kind, std::string why) {
    made_.offered.entries.push_back({kind, false, std::move(why)});
  }

  result<void> add_shm(const std::string& name) {
    endpoint at{{}, name};
    auto started = listen_on(url_scheme::shm, at);
    if (started) offer(transport_kind::shm, "shm://" + name);
    return started;
  }

  result<void> add_rdma(const ip_address& address) {
    endpoint at{address};
    auto started = listen_on(url_scheme::rdma, at);
    if (started) offer(transport_kind::rdma, at.address.to_url(url_scheme::rdma));
    return started;
  }

  result<void> add_beside(const std::vector<ip_address>& meetings) {
    std::string reasons;
    for (const transport_kind kind :
         {transport_kind::shm, transport_kind::rdma, transport_kind::tcp}) {
      const auto added = add_beside(kind, meetings);
      if (added) continue;
      decline(kind, added.error().message());
      reasons += (reasons.empty() ? "" : "; ") + std::string(to_string(kind)) + ": " +
                 added.error().message();
    }
    if (!made_.addresses.empty()) return {};
    return failure(errc::unsupported, "no allowed transport works here (" + reasons + ")");
  }

  result<void> add_beside(transport_kind kind, const std::vector<ip_address>& meetings) {
    if (!allows(settings_.link.transports, kind))
      return failure(errc::unsupported, "its transports option forbids it");
    if (kind == transport_kind::shm)
      return add_shm("auto-" + std::to_string(made_.offered.listener_id[0]));
    if (kind == transport_kind::rdma) return add_rdma_beside(meetings);
    for (const ip_address& each : meetings) offer(kind, as_dialled(each).to_url(url_scheme::tcp));
    return {};
  }

  /// A client may meet a wildcard listener on a network without RDMA, so it is told each card's
  /// address.
  result<void> add_rdma_beside(const std::vector<ip_address>& meetings) {
    const ip_address& meeting = meetings.front();
    auto candidates = meeting.is_wildcard() ? rdma_addresses(settings_.link.device_name) : meetings;
    if (!candidates) return failure(candidates.error());
    result<void> outcome = failure(errc::no_device, "no RDMA device has an address of that family");
    std::size_t added = 0;
    for (const ip_address& candidate : *candidates) {
      if (added == most_rdma_routes ||
          (meeting.is_wildcard() && meeting.family() == AF_INET && candidate.family() != AF_INET))
        continue;
      outcome = add_rdma(candidate.with_port(meeting.port()));
      // iWARP shares its ports with TCP.
      if (!outcome && outcome.error() == errc::address_in_use)
        outcome = add_rdma(candidate.with_port(0));
      if (outcome) ++added;
    }
    return added > 0 ? result<void>() : outcome;
  }

  loop_core& loop_;
  const listen_settings& settings_;
  acceptor_events& events_;
  listening made_;
};

}  // namespace

result<listening> start_listening(loop_core& loop, const listen_settings& settings,
                                  acceptor_events& events) {
  return builder(loop, settings, events).build();
}

}  // namespace rdmio::detail
