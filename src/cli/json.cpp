#include "cli/json.hpp"

#include <nlohmann/json.hpp>

namespace rdmio::cli {
namespace {

using json = nlohmann::ordered_json;

/// Names from drivers need not be UTF-8.
std::string text_of(const json& value, int indent) {
  return value.dump(indent, ' ', true, json::error_handler_t::replace);
}

json value_of(const port_report& port) {
  json gids = json::array();
  for (const gid_report& entry : port.gids) {
    gids.push_back({{"index", entry.index},
                    {"gid", entry.gid},
                    {"type", entry.type},
                    {"netdev", entry.netdev}});
  }
  return {{"port", port.port},
          {"state", port.state},
          {"link_type", port.link_type},
          {"mtu", port.mtu},
          {"max_mtu", port.max_mtu},
          {"lid", port.lid},
          {"max_message_size", port.max_message_size},
          {"gids", gids}};
}

json value_of(const device_report& device) {
  json value{{"name", device.name}};
  if (!device.problem.empty()) value["error"] = device.problem;
  if (device.limits.empty()) return value;
  value["guid"] = device.guid;
  value["firmware"] = device.firmware;
  value["atomics"] = device.atomics;
  value["memory_windows"] = device.memory_windows;
  value["trials"] = {{"memory_windows", device.window_trial}, {"inline_size", device.inline_size}};
  for (const device_limit& limit : device.limits) {
    value["limits"][std::string(limit.name)] = limit.value;
  }
  value["ports"] = json::array();
  for (const port_report& port : device.ports) value["ports"].push_back(value_of(port));
  return value;
}

}  // namespace

std::string as_json(const bench_report& report) {
  json value{{"test", report.test},
             {"transport", report.path.name()},
             {"size", report.size},
             {"messages", report.messages},
             {"seconds", report.seconds},
             {"messages_per_s", report.messages_per_s()},
             {"bytes_per_s", report.bytes_per_s()}};
  if (report.times) {
    value["p50_ns"] = report.times->p50_ns;
    value["p99_ns"] = report.times->p99_ns;
  }
  if (report.beside) {
    value["beside_size"] = report.beside->size;
    value["beside_calls"] = report.beside->calls;
    value["beside_p50_ns"] = report.beside->p50_ns;
  }
  if (!report.path.device.empty()) value["device"] = report.path.device;
  return text_of(value, -1);
}

std::string as_json(std::span<const device_report> devices) {
  json list = json::array();
  for (const device_report& device : devices) list.push_back(value_of(device));
  return text_of(list, 2);
}

}  // namespace rdmio::cli
