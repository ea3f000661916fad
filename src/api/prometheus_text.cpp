#include <algorithm>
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

template <class Stats, class Fields>
void add_samples(std::map<std::string, std::string>& metrics, std::string_view prefix,
                 const Stats& counted, const Fields& fields, const std::string& labels) {
  for (const stats_field<Stats>& field : fields) {
    const std::string name =
        std::string(prefix).append(field.name) + (field.only_grows ? "_total" : "");
    std::string& lines = metrics[name];
    if (lines.empty()) {
      lines.append("# HELP ").append(name).append(" ").append(field.help).append(".\n# TYPE ");
      lines.append(name).append(field.only_grows ? " counter\n" : " gauge\n");
    }
    lines.append(name).append(labels).append(" " + std::to_string(counted.*field.value) + '\n');
  }
}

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

std::string prometheus_text::str() const {
  std::string text;
  for (const auto& [name, lines] : metrics_) text += lines;
  return text;
}

}  // namespace rdmio
