#include <arpa/inet.h>
#include <endian.h>
#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/device_list.hpp>
#include <rdmio/verbs/names.hpp>

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/device_report.hpp"
#include "cli/json.hpp"
#include "transport/rdma/card_trial.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
  return text.data();
}

std::string guid_text(std::uint64_t guid) {
  return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, (guid >> 32) & 0xffff,
                     (guid >> 16) & 0xffff, guid & 0xffff);
}

unsigned bytes_of(ibv_mtu mtu) { return mtu >= IBV_MTU_256 ? 128U << mtu : 0; }

std::string_view link_type_of(const verbs::device& device, const ibv_port_attr& port) {
  if (device.is_iwarp()) return "iWARP";
  return port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand";
}

std::vector<device_limit> limits_of(const ibv_device_attr& device) {
  const auto whole = [](int value) { return static_cast<std::uint64_t>(std::max(value, 0)); };
  return {{"queue_pairs", whole(device.max_qp)},
          {"queue_depth", whole(device.max_qp_wr)},
          {"scatter_entries", whole(device.max_sge)},
          {"completion_queues", whole(device.max_cq)},
          {"completion_queue_depth", whole(device.max_cqe)},
          {"shared_receive_queues", whole(device.max_srq)},
          {"memory_regions", whole(device.max_mr)},
          {"memory_region_size", device.max_mr_size},
          {"read_depth", whole(device.max_qp_rd_atom)}};
}

result<port_report> inspect_port(const verbs::device& device, std::uint8_t number) {
  const auto port = device.query_port(number);
  if (!port) return failure(port.error());
  const auto gids = device.query_gids(number);
  if (!gids) return failure(gids.error());
  port_report report{.port = number,
                     .state = verbs::name_of(port->state),
                     .link_type = link_type_of(device, *port),
                     .mtu = bytes_of(port->active_mtu),
                     .max_mtu = bytes_of(port->max_mtu),
                     .lid = port->lid,
                     .max_message_size = port->max_msg_sz};
  for (const verbs::gid_entry& entry : *gids) {
    // The kernel files an iWARP device's one GID under InfiniBand.
    const auto type = device.is_iwarp() ? report.link_type : verbs::name_of(entry.type);
    report.gids.push_back({entry.index, text_of(entry.gid), type, entry.netdev});
  }
  return report;
}

result<void> inspect(const verbs::device_list& list, device_report& report) {
  const auto device = verbs::device::open(list, report.name);
  if (!device) return failure(device.error());
  const auto attributes = device->query();
  if (!attributes) return failure(attributes.error());
  report.guid = guid_text(be64toh(attributes->node_guid));
  report.firmware = attributes->fw_ver;
  report.atomics = attributes->atomic_cap != IBV_ATOMIC_NONE;
  report.limits = limits_of(*attributes);
  for (unsigned number = 1; number <= attributes->phys_port_cnt; ++number) {
    auto port = inspect_port(*device, static_cast<std::uint8_t>(number));
    if (!port) return failure(port.error());
    report.ports.push_back(std::move(*port));
  }
  const auto found = try_card(*device);
  if (!found) return failure(in_context("cannot try the card", found.error()));
  report.memory_windows = found->has_windows();
  report.window_trial = to_string(found->windows);
  report.inline_size = found->inline_size;
  return {};
}

void print_for_people(const port_report& port) {
  say("  port {}: {}, {}, MTU {} (at most {}){}", port.port, port.state, port.link_type, port.mtu,
      port.max_mtu, port.lid == 0 ? "" : fmt::format(", LID {}", port.lid));
  for (const gid_report& entry : port.gids) {
    say("    GID {}: {} ({}{})", entry.index, entry.gid, entry.type,
        entry.netdev.empty() ? "" : ", " + printable(entry.netdev));
  }
}

void print_for_people(const device_report& device) {
  say("{}", printable(device.name));
  if (!device.problem.empty()) say("  {}", device.problem);
  if (device.limits.empty()) return;
  say("  GUID {}, firmware {}", device.guid,
      device.firmware.empty() ? "unknown" : printable(device.firmware));
  for (const port_report& port : device.ports) print_for_people(port);
  say("  atomics: {}, memory windows: {}", device.atomics ? "yes" : "no",
      device.memory_windows ? "yes" : "no");
  if (!device.window_trial.empty()) {
    say("  found by trial:\n    {:<24}{}\n    {:<24}{}", "memory windows", device.window_trial,
        "inline bytes", device.inline_size);
  }
  say("  limits:");
  for (const device_limit& limit : device.limits) {
    std::string label(limit.name);
    std::ranges::replace(label, '_', ' ');
    say("    {:<24}{}", label, limit.value == UINT64_MAX ? "none" : std::to_string(limit.value));
  }
}

}  // namespace

result<std::vector<device_report>> inspect_devices() {
  const auto list = verbs::device_list::query();
  if (!list) return failure(list.error());

  // A device that cannot be opened must not hide the others.
  std::vector<device_report> reports;
  for (const std::string& name : list->names()) {
    device_report& report = reports.emplace_back();
    report.name = name;
    if (const auto done = inspect(*list, report); !done) report.problem = done.error().message();
  }
  return reports;
}

result<void> run(const devices_settings& settings) {
  const auto reports = inspect_devices();
  if (!reports) return failure(reports.error());
  if (settings.json) {
    say("{}", as_json(*reports));
  } else if (reports->empty()) {
    say("no RDMA device on this host\n"
        "  shm://, tcp:// and auto:// work without one. To add Soft-RoCE to an interface:\n"
        "  sudo rdma link add rxe0 type rxe netdev eth0");
  } else {
    for (const device_report& report : *reports) print_for_people(report);
  }
  return {};
}

}  // namespace rdmio::cli
