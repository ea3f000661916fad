#include "rig.hpp"

#include <arpa/inet.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace rdmio::sim::test {
namespace {

void join_by_hand(const side& own, const side& peer, const hand_settings& settings) {
  ibv_port_attr port{};
  require(ibv_query_port(peer.context, 1, &port) == 0, "ibv_query_port");
  ibv_qp_attr attr{};
  attr.port_num = attr.ah_attr.port_num = 1;
  attr.qp_access_flags = all_access & ~IBV_ACCESS_MW_BIND;
  attr.path_mtu = settings.mtu;
  attr.dest_qp_num = peer.qp->qp_num;
  attr.rq_psn = hand_settings{}.send_psn;
  attr.sq_psn = settings.send_psn;
  attr.max_rd_atomic = attr.max_dest_rd_atomic = settings.reads;
  attr.timeout = 14;
  attr.retry_cnt = 6;
  attr.ah_attr.dlid = port.lid;
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    attr.ah_attr.is_global = 1;
    attr.ah_attr.grh.sgid_index = static_cast<std::uint8_t>(settings.gid_index);
    require(ibv_query_gid(peer.context, 1, 4, &attr.ah_attr.grh.dgid) == 0, "ibv_query_gid");
  }
  const auto move = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    require(ibv_modify_qp(own.qp, &attr, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

void require(bool done, const char* step) {
  if (!done) throw std::runtime_error(std::string(step) + " failed: " + std::strerror(errno));
}

bool readable(int fd) {
  pollfd entry{.fd = fd, .events = POLLIN, .revents = 0};
  return poll(&entry, 1, 0) == 1;
}

sockaddr_storage socket_address(const char* host, std::uint16_t port) {
  sockaddr_storage storage{};
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {}, .sin_zero = {}};
  sockaddr_in6 v6{AF_INET6, htons(port), 0, {}, 0};
  if (inet_pton(AF_INET, host, &v4.sin_addr) == 1) {
    std::memcpy(&storage, &v4, sizeof v4);
  } else {
    require(inet_pton(AF_INET6, host, &v6.sin6_addr) == 1, "inet_pton");
    std::memcpy(&storage, &v6, sizeof v6);
  }
  return storage;
}

side::~side() {
  destroy_qp();
  if (id != nullptr) rdma_destroy_id(id);
  if (mr != nullptr) ibv_dereg_mr(mr);
  if (srq != nullptr) ibv_destroy_srq(srq);
  if (cq != nullptr) ibv_destroy_cq(cq);
  if (channel != nullptr) ibv_destroy_comp_channel(channel);
  if (pd != nullptr) ibv_dealloc_pd(pd);
  if (owns_context) ibv_close_device(context);
  if (events != nullptr) rdma_destroy_event_channel(events);
}

void side::make_id() {
  require((events = rdma_create_event_channel()) != nullptr, "rdma_create_event_channel");
  require(rdma_create_id(events, &id, this, RDMA_PS_TCP) == 0, "rdma_create_id");
}

void side::build(const shape& wanted, int index) {
  if (id == nullptr) {
    ibv_device** list = ibv_get_device_list(nullptr);
    context = ibv_open_device(list[index]);
    ibv_free_device_list(list);
    require(owns_context = context != nullptr, "ibv_open_device");
  } else {
    context = id->verbs;
  }
  memory.resize(wanted.memory);
  require((pd = ibv_alloc_pd(context)) != nullptr, "ibv_alloc_pd");
  require((channel = ibv_create_comp_channel(context)) != nullptr, "ibv_create_comp_channel");
  require((cq = ibv_create_cq(context, wanted.completions, this, channel, 0)) != nullptr,
          "ibv_create_cq");
  require((mr = ibv_reg_mr(pd, memory.data(), memory.size(), all_access)) != nullptr, "ibv_reg_mr");
  if (wanted.shared_receives) {
    ibv_srq_init_attr shared{nullptr, {wanted.depth, wanted.sges, 0}};
    require((srq = ibv_create_srq(pd, &shared)) != nullptr, "ibv_create_srq");
  }
  const ibv_qp_cap cap{wanted.depth, wanted.depth, wanted.sges, wanted.sges, wanted.inline_size};
  ibv_qp_init_attr attr{nullptr, cq, cq, srq, cap, IBV_QPT_RC, 0};
  if (id == nullptr) {
    qp = ibv_create_qp(pd, &attr);
  } else if (rdma_create_qp(id, pd, &attr) == 0) {
    qp = id->qp;
  }
  require(qp != nullptr, "creating a queue pair");
}

void side::destroy_qp() {
  if (id != nullptr && id->qp != nullptr) {
    rdma_destroy_qp(id);
  } else if (qp != nullptr) {
    ibv_destroy_qp(qp);
  }
  qp = nullptr;
}

ibv_sge side::at(std::size_t offset, std::uint32_t length) const {
  return {reinterpret_cast<std::uintptr_t>(memory.data()) + offset, length, mr->lkey};
}

ibv_sge side::put(std::size_t offset, std::string_view text) {
  std::ranges::copy(text, &memory.at(offset));
  return at(offset, static_cast<std::uint32_t>(text.size()));
}

std::string side::text(std::size_t offset, std::size_t length) const {
  return {&memory.at(offset), length};
}

int side::post(ibv_send_wr request) const {
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &request, &bad);
}

int side::post(ibv_wr_opcode opcode, ibv_sge part, target where, unsigned flags,
               std::uint64_t wr_id) const {
  ibv_send_wr request{};
  request.wr_id = wr_id;
  request.sg_list = &part;
  request.num_sge = opcode == IBV_WR_LOCAL_INV ? 0 : 1;
  request.opcode = opcode;
  request.send_flags = flags;
  request.invalidate_rkey = where.key;  // also the immediate
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {where.address, 1, 0, where.key};
  } else {
    request.wr.rdma = {where.address, where.key};
  }
  return post(request);
}

int side::send(ibv_sge part, unsigned flags) const { return post(IBV_WR_SEND, part, {}, flags); }

int side::receive(ibv_sge part, std::uint64_t wr_id) const {
  ibv_recv_wr request{wr_id, nullptr, &part, 1};
  ibv_recv_wr* bad = nullptr;
  return srq != nullptr ? ibv_post_srq_recv(srq, &request, &bad)
                        : ibv_post_recv(qp, &request, &bad);
}

target side::bind(ibv_mw* window, std::size_t offset, unsigned access) const {
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.send_flags = IBV_SEND_SIGNALED;
  window->rkey = ibv_inc_rkey(window->rkey);
  request.bind_mw = {window, window->rkey, {mr, at(offset, 0).addr, 16, access}};
  require(post(request) == 0, "binding a window");
  return {at(offset, 0).addr, window->rkey};
}

int side::move_to(ibv_qp_state state) const {
  ibv_qp_attr attr{};
  attr.qp_state = state;
  return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

ibv_qp_state side::state() const {
  ibv_qp_attr attr{};
  ibv_qp_init_attr created{};
  require(ibv_query_qp(qp, &attr, IBV_QP_STATE, &created) == 0, "ibv_query_qp");
  return attr.qp_state;
}

std::optional<ibv_wc> side::poll() const {
  ibv_wc wc{};
  const int count = ibv_poll_cq(cq, 1, &wc);
  require(count >= 0, "ibv_poll_cq");
  return count == 1 ? std::optional(wc) : std::nullopt;
}

ibv_wc side::wait() const {
  for (int attempt = 0; attempt < 1'000'000; ++attempt) {
    if (const auto wc = poll()) return *wc;
  }
  throw std::runtime_error("no completion came");
}

cm_event side::next_event() const {
  rdma_cm_event* event = nullptr;
  require(rdma_get_cm_event(events, &event) == 0, "rdma_get_cm_event");
  const rdma_conn_param& given = event->param.conn;
  const auto* data = static_cast<const char*>(given.private_data);
  cm_event copy{event->event, event->status, event->id, {data, data + given.private_data_len}};
  rdma_ack_cm_event(event);
  return copy.type == RDMA_CM_EVENT_TIMEWAIT_EXIT ? next_event() : copy;
}

std::multiset<ibv_event_type> side::async_events() const {
  std::multiset<ibv_event_type> types;
  for (ibv_async_event event{}; readable(context->async_fd); ibv_ack_async_event(&event)) {
    require(ibv_get_async_event(context, &event) == 0, "ibv_get_async_event");
    types.insert(event.event_type);
  }
  return types;
}

violation_log::~violation_log() {
  for (const violation& each : found) ADD_FAILURE() << "unexpected " << each.message;
}

rig::rig(const profile& both, std::uint64_t seed)
    : rig({.seed = seed, .devices = two_devices(both)}) {}

rig::rig(const fabric_options& options) : net(options) {
  net.on_violation([this](const violation& found) { log.found.push_back(found); });
}

void rig::listen(const char* host, int backlog) {
  listener.make_id();
  auto address = socket_address(host, service_port);
  require(rdma_bind_addr(listener.id, raw(address)) == 0, "rdma_bind_addr");
  require(rdma_listen(listener.id, backlog) == 0, "rdma_listen");
}

void rig::resolve(side& active, const char* host) {
  if (active.id == nullptr) active.make_id();
  auto address = socket_address(host, service_port);
  require(rdma_resolve_addr(active.id, nullptr, raw(address), 1000) == 0, "rdma_resolve_addr");
  require(active.next_event().type == RDMA_CM_EVENT_ADDR_RESOLVED, "resolving the address");
  require(rdma_resolve_route(active.id, 1000) == 0, "rdma_resolve_route");
  require(active.next_event().type == RDMA_CM_EVENT_ROUTE_RESOLVED, "resolving the route");
}

cm_event rig::request(const shape& wanted, std::string_view private_data) {
  if (listener.id == nullptr) listen();
  if (client.id == nullptr) resolve(client);
  client.build(wanted);
  auto param = parameters(wanted, private_data);
  require(rdma_connect(client.id, &param) == 0, "rdma_connect");
  cm_event asked = listener.next_event();
  server.id = asked.id;
  require((server.events = rdma_create_event_channel()) != nullptr, "rdma_create_event_channel");
  if (rdma_migrate_id(server.id, server.events) != 0) {
    rdma_destroy_id(std::exchange(server.id, nullptr));
    require(false, "rdma_migrate_id");
  }
  return asked;
}

void rig::accept(const shape& wanted, std::string_view private_data) {
  server.build(wanted);
  auto param = parameters(wanted, private_data);
  require(rdma_accept(server.id, &param) == 0, "rdma_accept");
}

void rig::connect(const shape& wanted) {
  request(wanted);
  accept(wanted);
  require(client.next_event().type == RDMA_CM_EVENT_ESTABLISHED, "establishing the client");
  require(server.next_event().type == RDMA_CM_EVENT_ESTABLISHED, "establishing the server");
}

void rig::connect_by_hand(const hand_settings& of_client) {
  server.build({}, 0);
  client.build({}, 1);
  join_by_hand(server, client, {});
  join_by_hand(client, server, of_client);
}

testing::AssertionResult rig::broke(rule expected, std::string_view words) {
  const auto found = std::exchange(log.found, {});
  if (found.empty()) return testing::AssertionFailure() << "no rule was broken";
  for (const violation& each : found) {
    if (each.rule != expected || !each.message.starts_with(to_string(expected)) ||
        !each.message.contains(words)) {
      return testing::AssertionFailure() << "it was " << each.message;
    }
  }
  return testing::AssertionSuccess();
}

rdma_conn_param parameters(const shape& wanted, std::string_view private_data) {
  rdma_conn_param param{};
  param.private_data = private_data.data();
  param.private_data_len = static_cast<std::uint8_t>(private_data.size());
  param.responder_resources = param.initiator_depth = wanted.reads;
  param.retry_count = 6;
  param.rnr_retry_count = wanted.rnr_retries;
  return param;
}

std::vector<profile> all_profiles() {
  return {profile::connectx(), profile::iwarp(), profile::minimal()};
}

}  // namespace rdmio::sim::test
