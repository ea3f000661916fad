#include "transport/rdma/qpid/qpid_wire.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::uint32_t credit_mask = 0x0fff'ffff;
/// In the immediate data of version 0.
constexpr std::uint32_t ignore_body_flag = 0x1000'0000;

/// To or from what `load` and `store` make of it. Version 0 is in the sender's byte order.
template <class T>
T in_order_of(unsigned version, T value) noexcept {
  return version == 0 ? little_endian(value) : std::byteswap(value);
}

}  // namespace

std::vector<std::byte> encode(const qpid_terms& terms) {
  return byte_writer()
      .put(in_order_of(terms.version, terms.message_size))
      .put(in_order_of(terms.version, terms.credit))
      .put(in_order_of(terms.version, terms.version))
      .take();
}

result<qpid_terms> decode_qpid_terms(byte_view private_data) {
  byte_reader fields(private_data);
  const auto size = fields.get<std::uint32_t>();
  const auto credit = fields.get<std::uint16_t>();
  const auto version = std::byteswap(fields.get<std::uint16_t>());
  // InfiniBand pads short data, which then asks for no size or no credit.
  if (!fields.good() || version > 1 || size == 0 || credit == 0)
    return failure(errc::protocol, "the peer does not speak version 0 or 1 of Qpid's wire");
  return qpid_terms{in_order_of(version, size), in_order_of(version, credit), version};
}

encoded_qpid_packet encode(const qpid_packet& packet, unsigned version, std::byte* to) noexcept {
  const std::size_t size = packet.payload.size();
  copy_bytes(to, packet.payload);
  if (version == 1) {
    store(to + size, std::byteswap(packet.credit));
    return {size + qpid_trailer_size, std::nullopt};
  }
  if (size > 0) return {size, packet.credit > 0 ? std::optional(packet.credit) : std::nullopt};
  store(to, std::uint32_t{0});
  return {qpid_trailer_size, packet.credit | ignore_body_flag};
}

std::expected<qpid_packet, const char*> decode_qpid_packet(const qpid_terms& terms, byte_view bytes,
                                                           std::optional<std::uint32_t> immediate) {
  if (terms.version == 1) {
    if (bytes.size() < qpid_trailer_size) return std::unexpected("sent less than a credit trailer");
    immediate = std::byteswap(load<std::uint32_t>(bytes.last(qpid_trailer_size).data()));
    bytes = bytes.first(bytes.size() - qpid_trailer_size);
  } else if ((immediate.value_or(0) & ignore_body_flag) != 0) {
    bytes = {};
  } else if (bytes.empty()) {
    return std::unexpected("sent an empty message");
  }
  if (bytes.size() > terms.message_size)
    return std::unexpected("sent a message past the agreed size");
  return qpid_packet{bytes, immediate.value_or(0) & credit_mask};
}

}  // namespace rdmio::detail
