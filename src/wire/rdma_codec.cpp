#include "wire/rdma_codec.hpp"

#include <rdmio/verbs/cm_id.hpp>

#include <array>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr std::string_view offer_magic = "RDMC";
constexpr std::string_view refusal_magic = "RDMX";
constexpr std::uint8_t offer_version = 1;
/// InfiniBand pads private data and loses its length, so it carries its own.
constexpr std::uint8_t offer_size = 39;
/// So that an older peer gets as far as the handshake, which names both versions.
constexpr std::uint8_t least_offer_size = 26;
constexpr std::size_t refusal_fields_size = 7;
/// By their number on the wire.
constexpr std::array refusal_kinds{errc::no_resources, errc::unsupported, errc::too_large,
                                   errc::rejected};

}  // namespace

std::vector<std::byte> encode(const rdma_offer& offer) {
  return byte_writer()
      .put_text(offer_magic)
      .put(offer_version)
      .put(offer_size)
      .put(offer.mtu)
      .put(offer.large_class)
      .put(offer.probe_address)
      .put(offer.probe_key)
      .put(offer.max_packet)
      .put(offer.receive_depth)
      .put(static_cast<std::uint8_t>((offer.for_bulk ? 1 : 0) | (offer.pads ? 2 : 0)))
      .put(offer.flush_address)
      .put(offer.flush_key)
      .take();
}

result<rdma_offer> decode_rdma_offer(byte_view private_data) {
  byte_reader fields(private_data);
  if (fields.get_text(offer_magic.size()) != offer_magic || fields.get<std::uint8_t>() == 0) {
    return failure(not_rdmio());
  }
  const std::size_t size = fields.get<std::uint8_t>();
  rdma_offer offer;
  offer.mtu = fields.get<std::uint8_t>();
  offer.large_class = fields.get<std::uint8_t>();
  offer.probe_address = fields.get<std::uint64_t>();
  offer.probe_key = fields.get<std::uint32_t>();
  offer.max_packet = fields.get<std::uint32_t>();
  offer.receive_depth = fields.get<std::uint16_t>();
  if (size >= offer_size) {
    const auto flags = fields.get<std::uint8_t>();
    offer.for_bulk = (flags & 1) != 0;
    offer.pads = (flags & 2) != 0;
    offer.flush_address = fields.get<std::uint64_t>();
    offer.flush_key = fields.get<std::uint32_t>();
  }
  if (size < least_offer_size || size > private_data.size() || offer.mtu > IBV_MTU_4096 ||
      offer.large_class < small_class || offer.large_class > largest_class ||
      offer.max_packet < capacity_of(small_class) || offer.receive_depth < least_receives ||
      offer.receive_depth > most_receives) {
    return failure(errc::protocol, "the peer's RDMA handshake is malformed");
  }
  return offer;
}

std::vector<std::byte> encode_rdma_refusal(const error& cause, std::uint8_t mtu) {
  const std::string text = cause.message().substr(0, verbs::max_reject_data - refusal_fields_size);
  // A lack of resources may pass. Anything else takes a change of set-up.
  const auto* kind = std::ranges::find(refusal_kinds, cause.kind());
  if (kind == refusal_kinds.end()) kind = &refusal_kinds[1];
  byte_writer fields;
  fields.put_text(refusal_magic)
      .put(static_cast<std::uint8_t>(kind - refusal_kinds.begin()))
      .put(static_cast<std::uint8_t>(text.size()))
      .put_text(text);
  if (mtu != 0) fields.put(mtu);
  return fields.take();
}

std::uint8_t mtu_in_rdma_refusal(byte_view private_data) noexcept {
  byte_reader fields(private_data);
  if (fields.get_text(refusal_magic.size()) != refusal_magic) return 0;
  fields.get<std::uint8_t>();
  fields.get_text(fields.get<std::uint8_t>());
  const auto mtu = fields.get<std::uint8_t>();
  return fields.good() && mtu <= IBV_MTU_4096 ? mtu : 0;
}

std::optional<error> decode_rdma_refusal(byte_view private_data) {
  byte_reader fields(private_data);
  const bool ours = fields.get_text(refusal_magic.size()) == refusal_magic;
  const std::size_t number = fields.get<std::uint8_t>();
  const std::string_view text = fields.get_text(fields.get<std::uint8_t>());
  if (!ours || !fields.good()) return std::nullopt;
  const errc kind = number < refusal_kinds.size() ? refusal_kinds[number] : errc::unsupported;
  return error(kind == errc::no_resources ? errc::refused : kind,
               "the server refused: " + printable(text), 0,
               kind == errc::rejected ? std::string(text) : std::string());
}

}  // namespace rdmio::detail
