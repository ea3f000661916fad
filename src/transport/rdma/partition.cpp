#include "transport/rdma/partition.hpp"

#include <array>
#include <charconv>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

std::string name_of(unsigned pkey) {
  std::array<char, 4> digits{};
  char* const end = std::to_chars(digits.begin(), digits.end(), partition_of(pkey), 16).ptr;
  return "partition 0x" + std::string(digits.data(), end);
}

}  // namespace

result<partition> choose_partition(const verbs::device& device, std::uint8_t port,
                                   std::optional<unsigned> wanted) {
  const auto attributes = device.query_port(port);
  if (!attributes) return failure(attributes.error());
  // Ethernet has only the default partition, and iWARP no table.
  const bool only_default = attributes->link_layer == IBV_LINK_LAYER_ETHERNET;
  const std::uint16_t entries = only_default ? 1 : attributes->pkey_tbl_len;
  std::optional<partition> limited;
  for (std::uint16_t index = 0; index < entries; ++index) {
    const auto pkey = only_default ? default_pkey : device.query_pkey(port, index);
    if (!pkey) return failure(pkey.error());
    if (partition_of(*pkey) == 0 || partition_of(*pkey) != partition_of(wanted.value_or(*pkey)))
      continue;
    if ((*pkey & full_member) != 0) return partition{index, *pkey};
    if (!limited) limited = {index, *pkey};
  }
  if (limited) return *limited;
  return failure(errc::no_device, "port " + std::to_string(port) + " of " +
                                      std::string(device.name()) + " is not in " +
                                      (wanted ? name_of(*wanted) : "any partition") +
                                      " (set pkey, or see the subnet manager)");
}

result<void> check_partitions(std::uint16_t one, std::uint16_t other) {
  if (partition_of(one) != partition_of(other)) {
    return failure(errc::unsupported, "one end is in " + name_of(one) + " and the other in " +
                                          name_of(other) + " (set the same pkey at both)");
  }
  if (((one | other) & full_member) != 0) return {};
  return failure(errc::unsupported, "both ends are limited members of " + name_of(one) +
                                        ", and one must be a full member");
}

}  // namespace rdmio::detail
