#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "base/stats_fields.hpp"
#include "base/text.hpp"

namespace rdmio {
namespace detail {
namespace {

bool is_label_name(std::string_view name) noexcept {
  const auto is_digit = [](char each) { return each >= '0' && each <= '9'; };
  const auto allowed = [&](char each) {
    return (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z') || each == '_' ||
           is_digit(each);
  };
  return !name.empty() && !is_digit(name.front()) && !name.starts_with("__") &&
         std::ranges::all_of(name, allowed);
}

std::string format_labels(const prometheus_text::labels& about) {
  std::string text;
  for (const auto& [name, value] : about) {
    if (!is_label_name(name)) {
      throw std::invalid_argument("rdmio: " + quote(name) +
                                  " is no Prometheus label: use letters, digits and _");
    }
    if (std::ranges::count(about, name, &prometheus_text::labels::value_type::first) > 1)
      throw std::invalid_argument("rdmio: the label " + quote(name) + " is given twice");
    text += (text.empty() ? "{" : ",") + name + "=\"";
    for (const char each : printable(value)) {
      if (each == '\\' || each == '"') text += '\\';
      text += each;
    }
    text += '"';
  }
  return text.empty() ? text : text + '}';
}

std::string& lines_of(std::map<std::string, std::string>& metrics, const std::string& name,
                      std::string_view help, std::string_view type) {
  std::string& lines = metrics[name];
  if (lines.empty()) {
    lines.append("# HELP ").append(name).append(" ").append(help).append(".\n# TYPE ");
    lines.append(name).append(" ").append(type).append("\n");
  }
  return lines;
}

template <class Stats, class Fields>
void add_samples(std::map<std::string, std::string>& metrics, std::string_view prefix,
                 const Stats& counted, const Fields& fields, const std::string& labels) {
  for (const stats_field<Stats>& field : fields) {
    const std::string name =
        std::string(prefix).append(field.name) + (field.only_grows ? "_total" : "");
    lines_of(metrics, name, field.help, field.only_grows ? "counter" : "gauge")
        .append(name + labels + " " + std::to_string(counted.*field.value) + '\n');
  }
}

std::string in_seconds(std::chrono::duration<double> span) {
  std::array<char, 64> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), span.count(), std::chars_format::fixed).ptr};
}

void add_histogram(std::map<std::string, std::string>& metrics, const method_stats& counted,
                   prometheus_text::labels about) {
  const std::string name = "rdmio_rpc_latency_seconds";
  const std::string plain = format_labels(about);
  std::string& bound = about.emplace_back("le", "").second;
  std::string samples;
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < counted.latencies.size(); ++index) {
    bound = index < method_stats::bounds.size()
                ? in_seconds(std::chrono::microseconds(method_stats::bounds[index]))
                : "+Inf";
    total += counted.latencies[index];
    samples += name + "_bucket" + format_labels(about) + " " + std::to_string(total) + '\n';
  }
  samples += name + "_sum" + plain + " " + in_seconds(counted.total_latency) + '\n';
  samples += name + "_count" + plain + " " + std::to_string(total) + '\n';
  lines_of(metrics, name, "From a call's arrival until its answer has left", "histogram") +=
      samples;
}

constexpr std::array<stats_field<rail_stats>, 1> rail_fields{{
    {&rail_stats::bytes, "bytes", "Bytes of striped transfers"},
}};

constexpr std::array<stats_field<method_stats>, 2> method_fields{{
    {&method_stats::calls, "calls", "Calls that have ended"},
    {&method_stats::errors, "errors", "Calls that failed or were cancelled"},
}};

}  // namespace
}  // namespace detail

prometheus_text& prometheus_text::add(const loop_stats& counted, const labels& about) {
  using namespace detail;
  const std::string text = format_labels(about);
  add_samples(metrics_, "rdmio_", counted.traffic, connection_fields, text);
  add_samples(metrics_, "rdmio_", counted, loop_fields, text);
  return *this;
}

prometheus_text& prometheus_text::add(const connection_stats& counted, const labels& about) {
  using namespace detail;
  add_samples(metrics_, "rdmio_connection_", counted, connection_fields, format_labels(about));
  return *this;
}

prometheus_text& prometheus_text::add(std::span<const rail_stats> counted, const labels& about) {
  using namespace detail;
  for (const rail_stats& rail : counted) {
    labels own = about;
    own.insert(own.end(), {{"rail", std::to_string(&rail - counted.data())},
                           {"device", rail.device},
                           {"local_host", rail.local_host},
                           {"peer_host", rail.peer_host}});
    const std::string text = format_labels(own);
    add_samples(metrics_, "rdmio_rail_", rail, rail_fields, text);
    lines_of(metrics_, "rdmio_rail_up", "Whether the rail works", "gauge")
        .append("rdmio_rail_up" + text + (rail.up ? " 1\n" : " 0\n"));
  }
  return *this;
}

prometheus_text& prometheus_text::add(std::span<const method_stats> counted, const labels& about) {
  using namespace detail;
  for (const method_stats& method : counted) {
    labels own = about;
    own.emplace_back("method", method.name);
    add_histogram(metrics_, method, own);
    add_samples(metrics_, "rdmio_rpc_", method, method_fields, format_labels(own));
  }
  return *this;
}

std::string prometheus_text::str() const {
  std::string text;
  for (const auto& [name, lines] : metrics_) text += lines;
  return text;
}

}  // namespace rdmio
