#include "wire/rail_codec.hpp"

namespace rdmio::detail {

std::vector<std::byte> encode(const join_addresses& said) {
  const std::size_t count = std::min(said.entries.size(), join_addresses::most_entries);
  byte_writer fields;
  fields.put(said.rails).put(static_cast<std::uint8_t>(count));
  for (const join_address& entry : std::span(said.entries).first(count)) {
    for (const std::uint8_t each : entry.host) fields.put(each);
    fields.put(entry.port)
        .put(entry.card)
        .put(static_cast<std::uint8_t>(entry.fallback ? 1 : 0))
        .put(entry.gigabits);
  }
  return fields.take();
}

std::optional<join_addresses> decode_join_addresses(byte_view bytes) {
  byte_reader fields(bytes);
  join_addresses said;
  said.rails = fields.get<std::uint8_t>();
  said.entries.resize(fields.get<std::uint8_t>());
  for (join_address& entry : said.entries) {
    for (std::uint8_t& each : entry.host) each = fields.get<std::uint8_t>();
    entry.port = fields.get<std::uint16_t>();
    entry.card = fields.get<std::uint8_t>();
    entry.fallback = (fields.get<std::uint8_t>() & 1) != 0;
    entry.gigabits = fields.get<std::uint16_t>();
  }
  if (!fields.good() || said.rails == 0 || said.entries.size() > join_addresses::most_entries)
    return std::nullopt;
  return said;
}

}  // namespace rdmio::detail
