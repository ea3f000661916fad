#include "wire/handshake_codec.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr std::string_view magic = "RDMO";
constexpr std::uint16_t hello_fields_size = 42;
constexpr std::uint32_t card_atomics_feature = 1;
constexpr std::uint32_t addresses_feature = 2;
constexpr std::uint8_t offered_flag = 1;
constexpr std::uint8_t dialled_flag = 2;

/// The wire's numbers for transports are their places here.
constexpr std::array wire_kinds{transport_kind::shm, transport_kind::rdma, transport_kind::tcp};

/// 0 if the record is not ours.
std::uint16_t read_version(byte_reader& fields) noexcept {
  return fields.get_text(magic.size()) == magic ? fields.get<std::uint16_t>() : 0;
}

result<void> check_version(std::uint16_t version) {
  if (version == 0) return failure(not_rdmio());
  if (version >= wire_version) return {};
  return failure(errc::unsupported, "one end speaks version " + std::to_string(version) +
                                        " of rdmio's wire and the other version " +
                                        std::to_string(wire_version) + " (update the older one)");
}

}  // namespace

std::vector<std::byte> encode(const hello& said) {
  const auto addresses =
      said.addresses.entries.empty() ? std::vector<std::byte>() : encode(said.addresses);
  return byte_writer()
      .put_text(magic)
      .put(said.version)
      .put(static_cast<std::uint16_t>(hello_fields_size + addresses.size()))
      .put(static_cast<std::uint32_t>(said.max_message_size))
      .put(static_cast<std::uint32_t>(said.window))
      .put((said.card_atomics ? card_atomics_feature : 0) |
           (addresses.empty() ? 0 : addresses_feature))
      .put(static_cast<std::uint32_t>(said.widest_window))
      .put(said.token[0])
      .put(said.token[1])
      .put(said.join_port)
      .put_text(as_text(addresses))
      .put_text(said.greeting)
      .take();
}

result<hello> decode_hello(byte_view bytes) {
  byte_reader fields(bytes);
  hello said;
  said.version = read_version(fields);
  if (const auto spoken = check_version(said.version); !spoken) return failure(spoken.error());
  const std::size_t fields_size = fields.get<std::uint16_t>();
  said.max_message_size = fields.get<std::uint32_t>();
  said.window = fields.get<std::uint32_t>();
  const auto features = fields.get<std::uint32_t>();
  said.card_atomics = (features & card_atomics_feature) != 0;
  said.widest_window = fields.get<std::uint32_t>();
  for (std::uint64_t& half : said.token) half = fields.get<std::uint64_t>();
  said.join_port = fields.get<std::uint16_t>();
  if (fields_size < hello_fields_size || fields_size > bytes.size() ||
      bytes.size() - fields_size > max_greeting_size || said.max_message_size == 0 ||
      said.max_message_size > largest_message_limit || said.window < smallest_window ||
      std::max(said.window, said.widest_window) > largest_window) {
    return failure(errc::protocol, "the peer's handshake is malformed");
  }
  if ((features & addresses_feature) != 0) {
    auto addresses = decode_join_addresses(bytes.first(fields_size).subspan(hello_fields_size));
    if (!addresses) return failure(errc::protocol, "the peer's handshake is malformed");
    if (!addresses->entries.empty()) said.addresses = std::move(*addresses);
  }
  said.greeting = as_text(bytes.subspan(fields_size));
  return said;
}

std::vector<std::byte> encode(const join_record& said, std::size_t size) {
  auto bytes = byte_writer()
                   .put(said.token[0])
                   .put(said.token[1])
                   .put(said.attempt)
                   .put(said.received)
                   .put(said.written)
                   .put(said.port)
                   .put(said.card)
                   .take();
  bytes.resize(std::max(size, bytes.size()));
  return bytes;
}

result<join_record> decode_join(byte_view bytes) {
  byte_reader fields(bytes);
  join_record said;
  for (std::uint64_t* const field :
       {said.token.data(), &said.token[1], &said.attempt, &said.received, &said.written})
    *field = fields.get<std::uint64_t>();
  said.port = fields.get<std::uint16_t>();
  said.card = fields.get<std::uint8_t>();
  if (!fields.good()) return failure(errc::protocol, "the peer's handshake is malformed");
  return said;
}

error decode_rejection(std::uint8_t flags, byte_view text) {
  const std::string reason(as_text(text.first(std::min(text.size(), max_greeting_size))));
  switch (static_cast<rejection_kind>(flags)) {
    case rejection_kind::no_room:
      return {errc::refused, "connection refused: the server's backlog is full"};
    case rejection_kind::transport_forbidden:
      return {errc::unsupported, "the server's transports option forbids this transport"};
    case rejection_kind::no_resources:
      return {errc::refused, "the server refused: " + printable(reason)};
    case rejection_kind::other_version:
      return {errc::unsupported, "the server refused: " + printable(reason)};
    case rejection_kind::needs_credentials:
      return {errc::access_denied,
              "the server demands credentials, and this end has none (set psk_file or ca_file)"};
    case rejection_kind::has_no_credentials:
      return {errc::access_denied, "the server has no credentials, and this end demands them"};
    default: break;
  }
  return {errc::rejected,
          "the server rejected the connection" + (reason.empty() ? "" : ": " + printable(reason)),
          0, reason};
}

bool starts_tls(byte_view first) noexcept {
  if (first[4] == std::byte{std::to_underlying(frame_type::tls)}) return true;
  // An alert or a handshake record, and a version. As a frame's length that would be too much.
  return (first[0] == std::byte{21} || first[0] == std::byte{22}) && first[1] == std::byte{3} &&
         first[2] != std::byte{0};
}

std::vector<std::byte> encode_survey(std::size_t size) {
  auto bytes = byte_writer().put_text(magic).put(wire_version).take();
  bytes.resize(size);
  return bytes;
}

result<void> check_survey(byte_view bytes) {
  byte_reader fields(bytes);
  // That of version 1 is all zeros.
  return check_version(std::max<std::uint16_t>(read_version(fields), 1));
}

std::vector<std::byte> encode(const routes& known) {
  const std::size_t count = std::min(known.entries.size(), max_routes);
  byte_writer fields;
  fields.put_text(magic)
      .put(wire_version)
      .put(static_cast<std::uint16_t>(count))
      .put(known.listener_id[0])
      .put(known.listener_id[1]);
  for (const route& entry : std::span(known.entries).first(count)) {
    const std::string_view text = std::string_view(entry.text).substr(0, max_route_text);
    fields
        .put(static_cast<std::uint8_t>(std::ranges::find(wire_kinds, entry.kind) -
                                       wire_kinds.begin()))
        .put(static_cast<std::uint8_t>((entry.offered ? offered_flag : 0) |
                                       (entry.dialled ? dialled_flag : 0)))
        .put(entry.card)
        .put(entry.gigabits)
        .put(static_cast<std::uint16_t>(text.size()))
        .put_text(text);
  }
  return fields.take();
}

result<routes> decode_routes(byte_view bytes) {
  byte_reader fields(bytes);
  if (const auto spoken = check_version(read_version(fields)); !spoken)
    return failure(spoken.error());
  const std::size_t count = fields.get<std::uint16_t>();
  routes known;
  for (std::uint64_t& half : known.listener_id) half = fields.get<std::uint64_t>();
  for (std::size_t i = 0; i < count && fields.good(); ++i) {
    const std::size_t kind = fields.get<std::uint8_t>();
    const auto flags = fields.get<std::uint8_t>();
    const auto card = fields.get<std::uint8_t>();
    const auto gigabits = fields.get<std::uint16_t>();
    const std::string_view text = fields.get_text(fields.get<std::uint16_t>());
    // A later server may offer transports that we do not know.
    if (kind < wire_kinds.size() && known.entries.size() < max_routes) {
      known.entries.push_back({wire_kinds[kind], (flags & offered_flag) != 0,
                               std::string(text.substr(0, max_route_text)), card, gigabits,
                               (flags & dialled_flag) != 0});
    }
  }
  if (!fields.good()) return failure(errc::protocol, "the server's list of routes is malformed");
  return known;
}

}  // namespace rdmio::detail
