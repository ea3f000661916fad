#include <rdmio/verbs/cm_id.hpp>

#include <arpa/inet.h>
#include <rdmio/verbs/cm_channel.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "verbs/cm_state.hpp"
#include "verbs/failures.hpp"
#include "verbs/ownership.hpp"
#include "verbs/shared_contexts.hpp"

namespace rdmio::verbs {

using namespace detail;

namespace {

std::string describe(const sockaddr* address) {
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (address->sa_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, address, sizeof v4);
    inet_ntop(AF_INET, &v4.sin_addr, host.data(), host.size());
    return std::string(host.data()) + ":" + std::to_string(ntohs(v4.sin_port));
  }
  if (address->sa_family == AF_INET6) {
    sockaddr_in6 v6{};
    std::memcpy(&v6, address, sizeof v6);
    inet_ntop(AF_INET6, &v6.sin6_addr, host.data(), host.size());
    return "[" + std::string(host.data()) + "]:" + std::to_string(ntohs(v6.sin6_port));
  }
  return "an address of family " + std::to_string(address->sa_family);
}

std::unexpected<error> step_failure(int number, std::string_view doing) {
  if (number != EINVAL) return device_failure(number, doing);
  return explained(errc::invalid_argument, doing,
                   "a value is out of range, or the id's present state does not allow that",
                   number);
}

std::unexpected<error> address_failure(int number, std::string_view deed, const sockaddr* address) {
  const std::string doing = std::string(deed) + " " + describe(address);
  if (number == ENODEV) {
    return explained(errc::no_device, doing,
                     "no RDMA device serves that address (`rdma link` lists their interfaces)",
                     number);
  }
  // Here it means a privileged port.
  if (number == EACCES) return failure(error::from_errno(number, doing));
  return step_failure(number, doing);
}

result<> outcome(int status, std::string_view doing) {
  if (status != 0) return step_failure(errno, doing);
  return {};
}

template <class Value>
result<> set_option(rdma_cm_id* id, int option, Value value, std::string_view doing) {
  return outcome(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value), doing);
}

int whole_milliseconds(std::chrono::milliseconds timeout) {
  return static_cast<int>(std::clamp<std::chrono::milliseconds::rep>(timeout.count(), 1, INT_MAX));
}

// librdmacm follows the id's device pointer without checking it.
result<> check_device(const rdma_cm_id& id, std::string_view doing) {
  if (id.verbs != nullptr) return {};
  return explained(errc::invalid_argument, doing,
                   "the id has no device (resolve an address first)");
}

result<> check_private_data(const rdma_cm_id& id, std::size_t size, std::size_t infiniband_limit,
                            std::string_view doing) {
  if (auto bound = check_device(id, doing); !bound) return bound;
  const bool is_iwarp = id.verbs->device->transport_type == IBV_TRANSPORT_IWARP;
  const std::size_t limit = is_iwarp ? max_private_data : infiniband_limit;
  if (size <= limit) return {};
  return explained(
      errc::too_large, doing,
      format_size(size) + " of private data is past the limit of " + format_size(limit));
}

result<rdma_conn_param> handshake_for(const rdma_cm_id& id, const connection_parameters& parameters,
                                      std::span<const std::byte> private_data,
                                      std::size_t infiniband_limit, std::string_view doing) {
  if (auto fits = check_private_data(id, private_data.size(), infiniband_limit, doing); !fits) {
    return failure(fits.error());
  }
  if (id.qp == nullptr) {
    return explained(errc::invalid_argument, doing, "the id has no queue pair (create it first)");
  }
  rdma_conn_param raw{};
  raw.private_data = private_data.empty() ? nullptr : private_data.data();
  raw.private_data_len = static_cast<std::uint8_t>(private_data.size());
  raw.responder_resources = parameters.responder_resources;
  raw.initiator_depth = parameters.initiator_depth;
  raw.flow_control = parameters.flow_control ? 1 : 0;
  raw.retry_count = parameters.retry_count;
  raw.rnr_retry_count = parameters.rnr_retry_count;
  return raw;
}

}  // namespace

cm_id::cm_id(const std::shared_ptr<cm_id_state>& state) noexcept : owner(state->native, state) {}

result<cm_id> cm_id::create(const cm_channel& channel, std::uint64_t tag) {
  constexpr std::string_view doing = "cannot create an rdma_cm id";
  if (!channel) return empty_parent(doing, "channel");
  const auto state = std::make_shared<cm_id_state>();
  state->channel = share(channel);
  rdma_cm_id* id = nullptr;
  const fork_guard guard;
  if (rdma_create_id(channel.native(), &id, tag_to_context(tag), RDMA_PS_TCP) != 0) {
    return device_failure(errno, doing);
  }
  state->native = id;
  return cm_id(state);
}

void cm_id::set_tag(std::uint64_t tag) const {
  const exclusive_id lock(*shared_state());
  native()->context = tag_to_context(tag);
}

result<> cm_id::set_reuse_address(bool reuse) const {
  return set_option(native(), RDMA_OPTION_ID_REUSEADDR, int{reuse}, "cannot set address reuse");
}

result<> cm_id::set_ipv6_only(bool only) const {
  return set_option(native(), RDMA_OPTION_ID_AFONLY, int{only}, "cannot set IPv6-only");
}

result<> cm_id::set_type_of_service(std::uint8_t type) const {
  return set_option(native(), RDMA_OPTION_ID_TOS, type, "cannot set the type of service");
}

result<> cm_id::set_ack_timeout(std::uint8_t exponent) const {
  constexpr std::string_view doing = "cannot set the acknowledgement timeout";
  if (exponent > 31) return explained(errc::invalid_argument, doing, "the exponent is at most 31");
  return set_option(native(), RDMA_OPTION_ID_ACK_TIMEOUT, exponent, doing);
}

result<> cm_id::bind(const sockaddr* address) const {
  if (address == nullptr) return empty_parent("cannot bind an id", "address");
  const fork_guard guard;
  if (rdma_bind_addr(native(), const_cast<sockaddr*>(address)) != 0)
    return address_failure(errno, "cannot bind to", address);
  adopt_context(*native(), guard);
  return {};
}

result<> cm_id::listen(int backlog) const {
  if (rdma_listen(native(), backlog) == 0) return {};
  const int number = errno;
  return address_failure(number, "cannot listen on", rdma_get_local_addr(native()));
}

result<> cm_id::resolve_address(const sockaddr* peer, std::chrono::milliseconds timeout,
                                const sockaddr* source) const {
  if (peer == nullptr) return empty_parent("cannot resolve a peer", "address");
  // librdmacm stores the peer's address after the call, when its event may already be pending.
  const exclusive_id lock(*shared_state());
  if (rdma_resolve_addr(native(), const_cast<sockaddr*>(source), const_cast<sockaddr*>(peer),
                        whole_milliseconds(timeout)) == 0) {
    return {};
  }
  const int number = errno;
  const std::string from = source != nullptr ? " from " + describe(source) : "";
  return address_failure(number, "cannot find a way" + from + " to", peer);
}

result<> cm_id::resolve_route(std::chrono::milliseconds timeout) const {
  constexpr std::string_view doing = "cannot resolve a route";
  if (auto bound = check_device(*native(), doing); !bound) return bound;
  return outcome(rdma_resolve_route(native(), whole_milliseconds(timeout)), doing);
}

std::optional<ibv_sa_path_rec> cm_id::path() const noexcept {
  const rdma_route& route = native()->route;
  if (route.num_paths < 1 || route.path_rec == nullptr) return std::nullopt;
  return *route.path_rec;
}

result<> cm_id::set_path(const ibv_sa_path_rec& path) const {
  // The top two bits say how the value is meant.
  const auto exactly = [](std::uint8_t value) { return static_cast<std::uint8_t>(2 << 6 | value); };
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  ibv_path_record& wire = data.path;
  wire.dgid = path.dgid;
  wire.sgid = path.sgid;
  wire.dlid = path.dlid;
  wire.slid = path.slid;
  wire.flowlabel_hoplimit = htonl(ntohl(path.flow_label) << 8 | path.hop_limit);
  wire.tclass = path.traffic_class;
  wire.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1;
  wire.pkey = path.pkey;
  wire.qosclass_sl = htons(path.sl);
  wire.mtu = exactly(path.mtu);
  wire.rate = exactly(path.rate);
  wire.packetlifetime = exactly(path.packet_life_time);
  return outcome(rdma_set_option(native(), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data),
                 "cannot set the path");
}

result<> cm_id::connect(const connection_parameters& parameters,
                        std::span<const std::byte> private_data) const {
  // Not the channel's lock: this call can block, and other ids' events must keep flowing.
  const std::lock_guard lock(shared_state()->in_use);
  auto raw = handshake_for(*native(), parameters, private_data, max_connect_data, "cannot connect");
  if (!raw) return failure(raw.error());
  if (rdma_connect(native(), &*raw) == 0) return {};
  const int number = errno;
  return address_failure(number, "cannot connect to", rdma_get_peer_addr(native()));
}

result<> cm_id::accept(const connection_parameters& parameters,
                       std::span<const std::byte> private_data) const {
  constexpr std::string_view doing = "cannot accept a connection";
  const std::lock_guard lock(shared_state()->in_use);
  auto raw = handshake_for(*native(), parameters, private_data, max_accept_data, doing);
  if (!raw) return failure(raw.error());
  return outcome(rdma_accept(native(), &*raw), doing);
}

result<> cm_id::reject(std::span<const std::byte> private_data) const {
  constexpr std::string_view doing = "cannot reject a connection";
  if (auto fits = check_private_data(*native(), private_data.size(), max_reject_data, doing);
      !fits) {
    return fits;
  }
  const auto size = static_cast<std::uint8_t>(private_data.size());
  return outcome(rdma_reject(native(), size > 0 ? private_data.data() : nullptr, size), doing);
}

result<> cm_id::disconnect() const {
  constexpr std::string_view doing = "cannot disconnect";
  const std::lock_guard lock(shared_state()->in_use);
  if (auto bound = check_device(*native(), doing); !bound) return bound;
  return outcome(rdma_disconnect(native()), doing);
}

result<> cm_id::notify(ibv_event_type event) const {
  if (rdma_notify(native(), event) == 0 || errno == EISCONN) return {};
  return step_failure(errno, "cannot pass an event to the connection manager");
}

result<> cm_id::migrate(const cm_channel& channel) const {
  constexpr std::string_view doing = "cannot move an id";
  if (!channel) return empty_parent(doing, "new channel");
  cm_id_state& state = *shared_state();
  const std::lock_guard lock(state.in_use);
  const auto from = state.channel;
  const auto& to = share(channel);
  if (from == to) return {};

  const std::scoped_lock both(from->fetching, to->fetching);
  if (rdma_migrate_id(native(), to->native) != 0) return step_failure(errno, doing);
  state.channel = to;
  return {};
}

sockaddr_storage cm_id::local_address() const { return native()->route.addr.src_storage; }

sockaddr_storage cm_id::peer_address() const { return native()->route.addr.dst_storage; }

}  // namespace rdmio::verbs
