#include "wire/verbs_codec.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::string_view record_magic = "RDMV";
constexpr std::uint8_t record_version = 1;
/// What comes before the link's offer. Later versions may put more there.
constexpr std::uint8_t pair_fields_size = 34;
/// The partition key is optional, so that a peer without it gets to hear of the versions.
constexpr std::uint8_t least_pair_fields_size = 32;
constexpr std::uint8_t routed_flag = 1;
/// Numbers 0 and 1 are the management queue pairs, and the largest stands for multicast.
constexpr std::uint32_t first_pair_number = 2;
constexpr std::uint16_t first_multicast_lid = 0xc000;

bool is_possible(const port_address& port) noexcept {
  if (port.fabric == fabric_kind::infiniband)
    return port.lid != 0 && port.lid < first_multicast_lid;
  return port.fabric <= fabric_kind::roce_v2 && port.routed && port.gid != gid_bytes{};
}

}  // namespace

std::vector<std::byte> encode(const record_start& header) {
  return byte_writer()
      .put_text(record_magic)
      .put(record_version)
      .put(static_cast<std::uint8_t>(header.kind))
      .put(header.body_size)
      .take();
}

result<record_start> decode_record_start(byte_view bytes) {
  byte_reader fields(bytes);
  if (fields.get_text(record_magic.size()) != record_magic || fields.get<std::uint8_t>() == 0)
    return failure(errc::protocol, "the peer does not speak rdmio's verbs://");
  record_start header;
  header.kind = static_cast<record_kind>(fields.get<std::uint8_t>());
  header.body_size = fields.get<std::uint16_t>();
  if (!fields.good() || header.kind > record_kind::refusal ||
      header.body_size > record_start::longest_body) {
    return failure(errc::protocol, "the peer's verbs:// set-up is malformed");
  }
  return header;
}

std::vector<std::byte> encode_record(record_kind kind, byte_view body) {
  const auto start = encode(record_start{kind, static_cast<std::uint16_t>(body.size())});
  std::vector<std::byte> record(start.size() + body.size());
  copy_bytes(record.data(), start);
  copy_bytes(record.data() + start.size(), body);
  return record;
}

std::vector<std::byte> encode(const verbs_offer& offer) {
  byte_writer fields;
  fields.put(pair_fields_size)
      .put(static_cast<std::uint8_t>(offer.port.fabric))
      .put(offer.port.routed ? routed_flag : std::uint8_t{0})
      .put(offer.mtu)
      .put(offer.reads_served)
      .put(offer.reads_started)
      .put(offer.port.lid)
      .put(offer.pair_number)
      .put(offer.first_psn);
  for (const std::uint8_t part : offer.port.gid) fields.put(part);
  return fields.put(offer.pkey).put_text(as_text(encode(offer.link))).take();
}

result<verbs_offer> decode_verbs_offer(byte_view body) {
  byte_reader fields(body);
  const std::size_t link_offset = fields.get<std::uint8_t>();
  verbs_offer offer;
  offer.port.fabric = static_cast<fabric_kind>(fields.get<std::uint8_t>());
  offer.port.routed = (fields.get<std::uint8_t>() & routed_flag) != 0;
  offer.mtu = fields.get<std::uint8_t>();
  offer.reads_served = fields.get<std::uint8_t>();
  offer.reads_started = fields.get<std::uint8_t>();
  offer.port.lid = fields.get<std::uint16_t>();
  offer.pair_number = fields.get<std::uint32_t>();
  offer.first_psn = fields.get<std::uint32_t>();
  for (std::uint8_t& part : offer.port.gid) part = fields.get<std::uint8_t>();
  if (link_offset >= pair_fields_size) offer.pkey = fields.get<std::uint16_t>();
  if (link_offset < least_pair_fields_size || link_offset > body.size() ||
      !is_possible(offer.port) || offer.mtu < IBV_MTU_256 || offer.mtu > IBV_MTU_4096 ||
      offer.reads_served == 0 || offer.reads_started == 0 ||
      offer.pair_number < first_pair_number || offer.pair_number >= largest_pair_number ||
      offer.first_psn > largest_pair_number || partition_of(offer.pkey) == 0) {
    return failure(errc::protocol, "the peer's description of its queue pair is malformed");
  }
  const auto link = decode_rdma_offer(body.subspan(link_offset));
  if (!link) return failure(link.error());
  offer.link = *link;
  return offer;
}

}  // namespace rdmio::detail
