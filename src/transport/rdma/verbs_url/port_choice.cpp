#include "transport/rdma/verbs_url/port_choice.hpp"

#include <algorithm>
#include <tuple>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

/// RoCE writes an IPv4 address as ::ffff:a.b.c.d.
constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_ipv4(const gid_bytes& gid) noexcept {
  return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), gid.begin());
}

bool is_link_local(const gid_bytes& gid) noexcept { return gid[0] == 0xfe && gid[1] == 0x80; }

port_address address_of(const surveyed_port& port, const verbs::gid_entry& entry) noexcept {
  port_address address;
  std::ranges::copy(entry.gid.raw, address.gid.begin());
  if (port.attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
    address.fabric =
        entry.type == IBV_GID_TYPE_ROCE_V2 ? fabric_kind::roce_v2 : fabric_kind::roce_v1;
    address.routed = true;
  } else {
    address.lid = port.attributes.lid;
    address.routed = entry.index != 0 || (port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  }
  return address;
}

/// Lower is better.
auto rank(const port_address& candidate, const port_wishes& wishes) noexcept {
  const bool roce = candidate.fabric != fabric_kind::infiniband;
  const gid_bytes own = wishes.address ? wishes.address->to_bytes() : gid_bytes{};
  // A link-local address can answer only another.
  const bool wanted_link_local = wishes.peer && is_link_local(wishes.peer->gid);
  return std::tuple(candidate.fabric == fabric_kind::roce_v1,
                    roce && is_link_local(candidate.gid) != wanted_link_local &&
                        (wishes.peer || candidate.gid != own),
                    !roce || candidate.gid != own, roce,
                    roce && is_ipv4(candidate.gid) != is_ipv4(own));
}

std::string name_of(const port_address& address) {
  if (address.fabric == fabric_kind::infiniband) return "InfiniBand";
  if (address.fabric == fabric_kind::roce_v1) return "RoCE v1";
  return is_ipv4(address.gid) ? "RoCE v2 over IPv4" : "RoCE v2 over IPv6";
}

error iwarp_refusal(const surveyed_port& port) {
  return {errc::unsupported, port.device +
                                 " is an iWARP device, which connects only through rdma_cm (use "
                                 "rdma://, or name another device)"};
}

const surveyed_port* iwarp_port_on(std::span<const surveyed_port> ports, std::uint32_t interface) {
  const auto found = std::ranges::find_if(ports, [&](const surveyed_port& port) {
    return port.iwarp && interface != 0 &&
           std::ranges::count(port.gids, interface, &verbs::gid_entry::netdev_index) > 0;
  });
  return found != ports.end() ? &*found : nullptr;
}

/// Keeps the best candidate, and until there is one, why the one that came closest failed.
class port_search {
 public:
  explicit port_search(const port_wishes& wishes) noexcept : wishes_(wishes) {}

  void consider(const surveyed_port& port) {
    if (port.iwarp) return miss(stage::kind, iwarp_refusal(port));
    if (wishes_.port != 0 && port.number != wishes_.port) {
      return miss(stage::number, {errc::no_device, port.device + " has no port " +
                                                       std::to_string(wishes_.port) + see_devices});
    }
    const std::string name = "port " + std::to_string(port.number) + " of " + port.device;
    if (port.attributes.state != IBV_PORT_ACTIVE) {
      return miss(
          stage::state,
          {errc::unreachable,
           name + " is not active (check its cable, and on InfiniBand the subnet manager)"});
    }
    miss(stage::gid,
         {errc::no_device, name + " has no GID" +
                               (wishes_.gid_index ? ' ' + std::to_string(*wishes_.gid_index) : "") +
                               see_devices});
    for (const verbs::gid_entry& entry : port.gids) {
      // An address handle has only eight bits for the index.
      if (entry.index == wishes_.gid_index.value_or(entry.index) && entry.index <= UINT8_MAX)
        consider(port, entry);
    }
  }

  result<chosen_port> outcome() const {
    if (best_) return *best_;
    return failure(why_not_);
  }

 private:
  enum class stage { none, kind, number, state, gid, peer };

  static constexpr const char* see_devices = " (see `rdmio devices`)";

  void consider(const surveyed_port& port, const verbs::gid_entry& entry) {
    const port_address address = address_of(port, entry);
    if (wishes_.peer && !can_meet(address, *wishes_.peer)) {
      return miss(stage::peer,
                  {errc::unsupported, "the client is on " + name_of(*wishes_.peer) +
                                          ", and no allowed port of the server is (set device "
                                          "and gid at both ends)"});
    }
    if (best_ && rank(best_->address, wishes_) <= rank(address, wishes_)) return;
    best_ = {port.device, port.number, static_cast<std::uint8_t>(entry.index),
             static_cast<std::uint8_t>(port.attributes.active_mtu), address};
  }

  void miss(stage reached, error why) {
    if (reached <= furthest_) return;
    furthest_ = reached;
    why_not_ = std::move(why);
  }

  const port_wishes& wishes_;
  std::optional<chosen_port> best_;
  stage furthest_ = stage::none;
  error why_not_ = errc::no_device;
};

}  // namespace

bool can_meet(const port_address& one, const port_address& other) noexcept {
  return one.fabric == other.fabric &&
         (one.fabric != fabric_kind::roce_v2 || is_ipv4(one.gid) == is_ipv4(other.gid));
}

result<chosen_port> choose_port(std::span<const surveyed_port> ports, const port_wishes& wishes) {
  port_search search(wishes);
  for (const surveyed_port& port : ports) search.consider(port);
  auto chosen = search.outcome();
  // Whoever names an iWARP card's address means that card, and not another fabric's.
  const surveyed_port* const meant = iwarp_port_on(ports, wishes.interface_index);
  if (meant != nullptr && !(chosen && chosen->address.gid == wishes.address->to_bytes()))
    return failure(iwarp_refusal(*meant));
  return chosen;
}

}  // namespace rdmio::detail
