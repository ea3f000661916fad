#include "transport/rdma/verbs_url/port_survey.hpp"

#include <rdmio/verbs/device_list.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr duration survey_lifetime = std::chrono::seconds(1);

result<void> add_ports(const verbs::device_list& devices, const std::string& name,
                       std::vector<surveyed_port>& found) {
  const auto device = verbs::device::open(devices, name);
  const auto limits = device ? device->query() : failure(device.error());
  if (!limits) return failure(limits.error());
  for (unsigned each = 1; each <= limits->phys_port_cnt; ++each) {
    const auto number = static_cast<std::uint8_t>(each);
    const auto attributes = device->query_port(number);
    auto gids = attributes ? device->query_gids(number) : failure(attributes.error());
    if (!gids) return failure(gids.error());
    found.push_back({name, device->is_iwarp(), number, *attributes, std::move(*gids)});
  }
  return {};
}

result<std::vector<surveyed_port>> read_ports(const std::string& device_name) {
  const auto devices = verbs::device_list::query();
  if (!devices) return failure(devices.error());
  std::vector<surveyed_port> found;
  error obstacle(errc::no_device, "this host has no RDMA device (see `rdmio devices`)");
  std::vector<std::string> names = devices->names();
  if (!device_name.empty()) names = split_list(device_name);
  for (const std::string& name : names) {
    const auto added = add_ports(*devices, name, found);
    if (added) continue;
    // A container is often given only some of the devices that it sees. Any other failure must not
    // pass for a reason to use another device.
    if (added.error() != errc::access_denied && added.error() != errc::no_device)
      return failure(added.error());
    obstacle = added.error();
  }
  if (found.empty()) return failure(obstacle);
  return found;
}

}  // namespace

result<const std::vector<surveyed_port>*> port_survey::ports(const std::string& device_name) {
  const time_point now = loop_.now();
  std::erase_if(readings_, [now](const auto& known) { return now > known.second.good_until; });
  if (!readings_.contains(device_name)) {
    auto fresh = read_ports(device_name);
    if (!fresh) return failure(fresh.error());
    readings_.emplace(device_name, reading{std::move(*fresh), now, now + survey_lifetime});
  }
  return &readings_.at(device_name).ports;
}

void port_survey::doubt(const std::string& device_name) noexcept {
  if (const auto known = readings_.find(device_name); known != readings_.end())
    known->second.good_until = known->second.read_at + duration(survey_lifetime) / 10;
}

}  // namespace rdmio::detail
