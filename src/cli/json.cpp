#include "cli/json.hpp"

#include <nlohmann/json.hpp>

#include "base/failure.hpp"
#include "base/stats_fields.hpp"

namespace rdmio::detail {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(gpu_facts, number, name, pci_address, orders_card_writes,
                                   can_flush_card_writes)
}  // namespace rdmio::detail

namespace rdmio::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(card_reach, card, distance, no_dmabuf, no_peer_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(gpu_report, count, facts, problem, problem_code, no_sharing,
                                   no_cards, no_export, cards)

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

template <class T>
json value_of(const std::optional<T>& known) {
  return known ? json(*known) : json();
}

template <class T>
std::optional<T> optional_in(const json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

template <class Stats, class Fields>
json counters_of(const Stats& counted, const Fields& fields) {
  json value;
  for (const auto& field : fields) value[std::string(field.name)] = counted.*field.value;
  return value;
}

json value_of(const host_summary& host) {
  return host.json.empty() ? json() : json::parse(host.json);
}

json value_of(const check_report& check, std::optional<double> port_bits_per_s) {
  constexpr std::array names{"not run", "passed", "skipped", "failed"};
  const conclusion& found = check.found;
  json value{{"name", check.name}, {"result", names.at(std::to_underlying(found.status))}};
  if (found.status == check_status::not_run) return value;
  value["text"] = found.text;
  value["seconds"] = check.seconds;
  if (found.bytes_per_s) {
    value["bytes_per_s"] = *found.bytes_per_s;
    value["share_of_port"] =
        port_bits_per_s ? json(*found.bytes_per_s * 8 / *port_bits_per_s) : json();
  }
  value["counters"] = counters_of(check.counters, detail::connection_fields);
  return value;
}

json value_of(const gpu_usage& used) {
  return {{"number", used.number},
          {"way", used.way()},
          {"direct_bytes", used.direct_bytes},
          {"staged_bytes", used.staged_bytes},
          {"shared_bytes", used.shared_bytes},
          {"copy_to_bytes_per_s", used.speeds.to_gpu},
          {"copy_from_bytes_per_s", used.speeds.from_gpu}};
}

json value_of(const card_reach& reach) {
  constexpr std::array distances{"switch", "socket", "further"};
  json value{{"name", reach.card},
             {"way", reach.way()},
             {"distance", distances.at(std::to_underlying(reach.distance))}};
  if (!reach.no_dmabuf.empty()) value["dmabuf_error"] = reach.no_dmabuf;
  if (!reach.no_peer_memory.empty()) value["peer_memory_error"] = reach.no_peer_memory;
  return value;
}

json value_of(const gpu_report& tried) {
  if (!tried.problem.empty()) return {{"number", tried.facts.number}, {"error", tried.problem}};
  json cards = json::array();
  for (const card_reach& reach : tried.cards) cards.push_back(value_of(reach));
  return {
      {"number", tried.facts.number},           {"name", tried.facts.name},
      {"pci_address", tried.facts.pci_address}, {"needs_flush", !tried.facts.orders_card_writes},
      {"gpu_to_gpu", tried.no_sharing.empty()}, {"cards", cards}};
}

double seconds_in(duration time) { return std::chrono::duration<double>(time).count(); }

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
  if (report.client_gpu) value["client_gpu"] = value_of(*report.client_gpu);
  if (report.server_gpu) value["server_gpu"] = value_of(*report.server_gpu);
  if (report.host_bytes_per_s) {
    value["host_bytes_per_s"] = *report.host_bytes_per_s;
    value["copy_bytes_per_s"] = report.copy_bytes_per_s();
    value["gpu_ratio"] = report.gpu_ratio();
  }
  if (!report.path.device.empty()) value["device"] = report.path.device;
  value["rails"] = std::ranges::count_if(report.rails, &rail_stats::up);
  for (const rail_stats& rail : report.rails) {
    value["rail_shares"].push_back({{"local_device", rail.device},
                                    {"local_host", rail.local_host},
                                    {"peer_host", rail.peer_host},
                                    {"up", rail.up},
                                    {"share", report.share_of(rail)}});
  }
  return text_of(value, -1);
}

std::string as_json(std::span<const device_report> devices) {
  json list = json::array();
  for (const device_report& device : devices) list.push_back(value_of(device));
  return text_of(list, 2);
}

std::string as_json(const doctor_report& report) {
  json value{{"findings", json::array()}, {"gpus", json::array()}};
  for (const auto& [subject, found] : report.sections) {
    for (const auto& [level, text, fix] : found) {
      value["findings"].push_back(
          {{"subject", subject}, {"level", to_string(level)}, {"text", text}, {"fix", fix}});
    }
  }
  for (const gpu_report& tried : report.gpus) value["gpus"].push_back(value_of(tried));
  return text_of(value, 2);
}

std::string as_json(const host_report& host) {
  json value{{"version", RDMIO_VERSION},
             {"compiler", __VERSION__},
             {"libibverbs", host.libibverbs},
             {"kernel", host.kernel},
             {"url", host.url},
             {"limits",
              {{"locked_memory", value_of(host.locked_memory)},
               {"descriptors", value_of(host.descriptors)}}},
             {"device", host.device},
             {"port_bits_per_s", value_of(host.port_bits_per_s)},
             {"devices", host.devices ? json::parse(as_json(*host.devices)) : json()},
             {"counters", counters_of(host.counters.traffic, detail::connection_fields)}};
  value["counters"].update(counters_of(host.counters, detail::loop_fields));
  if (!host.devices) value["error"] = host.devices.error().message();
  return text_of(value, -1);
}

std::string as_json(const verify_report& report) {
  const verify_settings& settings = report.settings;
  json checks = json::array();
  for (const check_report& check : report.checks)
    checks.push_back(value_of(check, report.port_bits_per_s()));
  const json value{{"passed", report.passed()},
                   {"transport", report.path ? json(report.path->name()) : json()},
                   {"port_bits_per_s", value_of(report.port_bits_per_s())},
                   {"options",
                    {{"size", settings.size},
                     {"seconds", seconds_in(settings.length)},
                     {"timeout", seconds_in(settings.timeout)},
                     {"cpu", value_of(settings.place.cpu)},
                     {"wait", std::array{"adaptive", "spin", "sleep"}.at(
                                  std::to_underlying(settings.place.wait))}}},
                   {"warnings", report.warnings},
                   {"checks", checks},
                   {"client", value_of(report.client)},
                   {"server", value_of(report.server)},
                   {"log", report.log}};
  return text_of(value, 2);
}

result<host_summary> read_host(const std::string& text) try {
  // Writing it out again takes stack for each level.
  const auto shallow = [](int depth, json::parse_event_t, json&) { return depth < 16; };
  const json host = json::parse(text, shallow);
  return host_summary{text_of(host, -1), host.at("device").get<std::string>(),
                      optional_in<std::uint64_t>(host.at("limits").at("locked_memory")),
                      optional_in<double>(host.at("port_bits_per_s")),
                      host.at("counters").at("copy_fallbacks").get<std::uint64_t>()};
} catch (const json::exception&) {
  return detail::failure(errc::protocol, "the description is damaged");
}

std::string encode(const gpu_report& report) { return text_of(nlohmann::json(report), -1); }
gpu_report decode_gpu_report(const std::string& text) { return nlohmann::json::parse(text); }

}  // namespace rdmio::cli
