#include "connection/opening/listening.hpp"

#include <algorithm>
#include <random>

#include "base/failure.hpp"
#include "path/schemes.hpp"
#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {
namespace {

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
  const auto is_own = [](const interface_address& each) { return each.address.host() == "::1"; };
  return std::ranges::any_of(interface_address::all(), is_own)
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
    if (scheme == url_scheme::automatic) made_.meeting = bound->front();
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

  /// Takes another port if that of `address` is in use, as on iWARP that of the meeting is.
  result<void> add_rdma(const ip_address& address, std::uint8_t card = 0,
                        std::uint16_t gigabits = 0) {
    endpoint at{address};
    auto started = listen_on(url_scheme::rdma, at);
    for (int tries = most_tries_for_a_port;
         tries > 0 && !started && started.error() == errc::address_in_use; --tries) {
      at.address = address.with_port(0);
      started = listen_on(url_scheme::rdma, at);
    }
    if (!started) return started;
    offer(transport_kind::rdma, at.address.to_url(url_scheme::rdma));
    made_.offered.entries.back().card = card;
    made_.offered.entries.back().gigabits = gigabits;
    return {};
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

  result<void> add_rdma_beside(const std::vector<ip_address>& meetings) {
    const ip_address& meeting = meetings.front();
    if (meeting.is_wildcard()) return add_cards(meeting);
    const std::size_t before = made_.addresses.size();
    result<void> outcome;
    for (const ip_address& each : meetings) outcome = add_rdma(each);
    if (made_.addresses.size() > before) return {};
    // A card that is named serves also where clients meet on another, but loopback stays private.
    if (settings_.link.device_name.empty() || meeting.is_loopback()) return outcome;
    return add_cards(meeting);
  }

  /// A client may meet the listener on a network without RDMA, so it is told each card's addresses.
  result<void> add_cards(const ip_address& meeting) {
    const auto candidates = card_addresses(settings_.link.device_name);
    if (!candidates) return failure(candidates.error());
    const std::size_t before = made_.addresses.size();
    result<void> outcome = failure(errc::no_device, "no RDMA device has an address of that family");
    for (const card_address& each : *candidates) {
      if (meeting.family() == AF_INET && each.address.family() != AF_INET) continue;
      outcome = add_rdma(each.address.with_port(meeting.port()), each.card, each.gigabits);
    }
    return made_.addresses.size() > before ? result<void>() : outcome;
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
