#include "connection/opening/listening.hpp"

#include <random>

#include "base/failure.hpp"
#include "transport/rdma/rdma_transport.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

namespace rdmio::detail {
namespace {

/// With shm and TCP, this many still fit a `routes` frame.
constexpr std::size_t most_rdma_routes = max_routes - 2;

result<std::vector<ip_address>> addresses_for(const url& address) {
  if (!address.host.empty()) return ip_address::look_up(address.host, address.port);
  std::vector<ip_address> wildcards;
  // A TCP socket on :: takes IPv4 clients too. On iWARP it does not.
  if (address.scheme != url_scheme::rdma && address.scheme != url_scheme::qpid)
    wildcards.push_back(*ip_address::from_literal("::", address.port));
  wildcards.push_back(*ip_address::from_literal("0.0.0.0", address.port));
  return wildcards;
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
        address.scheme == url_scheme::shm ? add_shm(address.host) : add_first_that_works();
    if (!started)
      return failure(in_context("cannot listen on " + to_string(address), started.error()));
    return std::move(made_);
  }

 private:
  result<void> add_first_that_works() {
    auto candidates = addresses_for(settings_.address);
    if (!candidates) return failure(candidates.error());
    const url_scheme scheme = settings_.address.scheme;
    result<void> started;
    for (ip_address& address : *candidates) {
      started = scheme == url_scheme::automatic ? add_all(address)
                : is_rdma_only(scheme)          ? add_rdma(address, scheme)
                                                : add_tcp(address);
      if (started) made_.address = address.to_url(scheme);
      // Moving on from a taken address would hide a second server behind the same name.
      if (started || started.error() == errc::address_in_use) break;
    }
    return started;
  }

  result<void> keep(result<std::unique_ptr<acceptor>> started) {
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
    auto started = keep(listen_shm(loop_, name, events_));
    if (started) offer(transport_kind::shm, "shm://" + name);
    return started;
  }

  result<void> add_tcp(ip_address& address) {
    auto started = keep(listen_tcp(loop_, address, events_));
    if (started) offer(transport_kind::tcp, address.to_url(url_scheme::tcp));
    return started;
  }

  result<void> add_rdma(ip_address& address, url_scheme scheme = url_scheme::rdma) {
    const auto listen = scheme == url_scheme::verbs  ? listen_verbs
                        : scheme == url_scheme::qpid ? listen_qpid
                                                     : listen_rdma;
    auto started = keep(listen(loop_, address, settings_.link, events_));
    if (started) offer(transport_kind::rdma, address.to_url(scheme));
    return started;
  }

  result<void> add_all(ip_address& address) {
    // TCP is where clients meet the listener, even if they may not stay on it.
    if (auto meeting = keep(listen_tcp(loop_, address, events_)); !meeting) return meeting;
    std::string reasons;
    for (const transport_kind kind :
         {transport_kind::shm, transport_kind::rdma, transport_kind::tcp}) {
      const auto added = add_beside(kind, address);
      if (added) continue;
      decline(kind, added.error().message());
      reasons += (reasons.empty() ? "" : "; ") + std::string(to_string(kind)) + ": " +
                 added.error().message();
    }
    if (!made_.addresses.empty()) return {};
    made_.acceptors.clear();
    made_.offered.entries.clear();
    return failure(errc::unsupported, "no allowed transport works here (" + reasons + ")");
  }

  result<void> add_beside(transport_kind kind, const ip_address& meeting) {
    if (!allows(settings_.link.transports, kind))
      return failure(errc::unsupported, "its transports option forbids it");
    if (kind == transport_kind::shm)
      return add_shm("auto-" + std::to_string(made_.offered.listener_id[0]));
    if (kind == transport_kind::rdma) return add_rdma_beside(meeting);
    offer(kind, meeting.to_url(url_scheme::tcp));
    return {};
  }

  /// A client may meet a wildcard listener on a network without RDMA, so it is told each card's
  /// address.
  result<void> add_rdma_beside(const ip_address& meeting) {
    auto candidates = meeting.is_wildcard() ? rdma_addresses(settings_.link.device_name)
                                            : std::vector(1, meeting);
    if (!candidates) return failure(candidates.error());
    result<void> outcome = failure(errc::no_device, "no RDMA device has an address of that family");
    std::size_t added = 0;
    for (const ip_address& candidate : *candidates) {
      if (added == most_rdma_routes ||
          (meeting.family() == AF_INET && candidate.family() != AF_INET))
        continue;
      ip_address address = candidate.with_port(meeting.port());
      outcome = add_rdma(address);
      if (!outcome && outcome.error() == errc::address_in_use) {
        // iWARP shares its ports with TCP.
        address = candidate.with_port(0);
        outcome = add_rdma(address);
      }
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
