#include "transport/rdma/offering_link.hpp"

#include "base/failure.hpp"
#include "transport/rdma/bulk_link.hpp"
#include "transport/rdma/rdma_link.hpp"

namespace rdmio::detail {
namespace {

std::uint8_t roce_mtu(const verbs::cm_id& id, const ibv_port_attr& port) noexcept {
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return 0;
  const auto path = id ? id.path() : std::nullopt;
  const auto own = static_cast<std::uint8_t>(port.active_mtu);
  return path ? std::min(path->mtu, own) : own;
}

}  // namespace

link_ptr offering_link::make(device_context& home, const link_settings& settings,
                             link_events& events, bool for_bulk) {
  if (for_bulk) return link_ptr(std::make_unique<bulk_link>(home, settings, events).release());
  return link_ptr(std::make_unique<rdma_link>(home, settings, events).release());
}

result<std::uint32_t> offering_link::make_offer(const control_channel& line, std::uint32_t depth,
                                                std::size_t packet_size) {
  const card& device = context_.device();
  const ibv_device_attr& limits = device.limits();
  const auto port = device.device().query_port(line.port);
  if (!port) return failure(port.error());
  const auto most_requests =
      static_cast<std::uint32_t>(std::min(limits.max_qp_wr, limits.max_cqe / 2));
  if (most_requests < least_receives || port->max_msg_sz < capacity_of(small_class) ||
      limits.max_qp_rd_atom < 1 || limits.max_qp_init_rd_atom < 1) {
    return failure(errc::unsupported,
                   description_.transport.device +
                       " lacks RDMA READ, or its queues or messages are too small");
  }
  offer_ = {.mtu = device.traits().has_path_mtu ? roce_mtu(line.cm.id, *port) : std::uint8_t{0},
            .large_class =
                size_class_for(std::bit_ceil(std::min<std::size_t>(packet_size, port->max_msg_sz))),
            .receive_depth = static_cast<std::uint16_t>(std::min(depth, most_requests)),
            .max_packet = port->max_msg_sz,
            .probe_address = device.probe_target().address,
            .probe_key = device.probe_target().key,
            .flush_address = device.flush_target().address,
            .flush_key = device.flush_target().key};
  return most_requests;
}

}  // namespace rdmio::detail
