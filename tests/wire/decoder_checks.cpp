#include "wire/decoder_checks.hpp"

#include <rdmio/window.hpp>

#include <algorithm>
#include <vector>

#include "connection/opening/settings.hpp"
#include "transport/rdma/credits.hpp"
#include "transport/rdma/qpid/qpid_wire.hpp"
#include "transport/shm/ring.hpp"
#include "wire/handshake_codec.hpp"
#include "wire/transfer_codec.hpp"
#include "wire/verbs_codec.hpp"

namespace rdmio::test {

using namespace detail;

namespace {

void require_safe_to_print(const error& failure) {
  const std::string text = failure.message();
  require(!text.empty() &&
              std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }),
          "an error holds text that is not safe to print");
}

/// What decodes must survive encoding and decoding again.
template <class Decode>
auto require_round_trip(byte_view bytes, Decode decode) {
  const auto decoded = decode(bytes);
  if (decoded) {
    const auto again = decode(encode(*decoded));
    require(again && *again == *decoded, "a decoded value does not survive a round trip");
  } else {
    require(
        decoded.error() == errc::protocol || decoded.error().message().contains("of rdmio's wire"),
        "a malformed handshake is not errc::protocol");
    require_safe_to_print(decoded.error());
  }
  return decoded;
}

void check_packet_headers(const rdma_offer& offer, byte_reader words) {
  send_credits credits(offer.receive_depth);
  for (auto word = words.get<std::uint64_t>(); words.good(); word = words.get<std::uint64_t>()) {
    if (!credits.add(packet_header::decode(word).credits)) return;
    require(credits.count() <= offer.receive_depth,
            "a peer gave more credits than it has receives");
    if (credits.allow_packet(true)) credits.spend();
  }
}

void check_qpid_packet(const qpid_terms& terms, byte_view bytes) {
  for (const auto immediate :
       {std::optional<std::uint32_t>(), {byte_reader(bytes).get<std::uint32_t>()}}) {
    const auto packet = decode_qpid_packet(terms, bytes, immediate);
    require(!packet || (packet->payload.size() <=
                            std::min<std::size_t>(terms.message_size, bytes.size()) &&
                        packet->credit < 1U << 28),
            "a packet of Qpid's is out of range");
  }
}

void check_transfer_payloads(byte_view bytes) {
  if (const auto named = remote_window::decode(bytes)) {
    require(remote_window::decode(named->encode()).value() == *named &&
                named->subwindow(0, named->size()).value() == *named &&
                !named->subwindow(1, named->size()),
            "a remote_window does not survive a round trip, or has a part that is larger");
  } else {
    require(named.error() == errc::invalid_argument, "a bad remote_window has the wrong error");
    require_safe_to_print(named.error());
  }
  if (const auto said = window_record::decode(bytes)) {
    require(said->size > 0 && said->place.address + said->size > said->place.address &&
                grants(all_rights, said->allowed),
            "an exposed window is out of range");
  }
  const byte_view fields = bytes.first(std::min(bytes.size(), served_request::wire_size));
  std::array<std::byte, served_request::wire_size> again{};
  served_request::decode(fields).encode(again.data(), again.size());
  require(as_text(again).starts_with(as_text(fields)), "a request does not survive a round trip");
  if (const auto offer = message_offer::decode(bytes)) {
    std::size_t gaps = 0;
    for (const auto& piece : offer->pieces) gaps += piece.gap;
    require(offer->count <= message_offer::most_pieces && gaps <= offer->enclosed &&
                offer->table_size() + offer->enclosed == bytes.size() &&
                offer->message_size() >= offer->enclosed + offer->count,
            "an offer names bytes that its frame does not have");
  }
}

}  // namespace

void check_url(std::string_view input) {
  if (auto parsed = parse_url(input)) {
    parsed->query.clear();
    const auto again = parse_url(to_string(*parsed));
    require(again && *again == *parsed, "a URL does not survive a round trip");
  }
  if (const auto server = settle(input, listen_options{}); !server)
    require_safe_to_print(server.error());
  const auto client = settle(input, connect_options{});
  if (!client) {
    require(client.error() == errc::invalid_argument, "a bad URL is not errc::invalid_argument");
    return require_safe_to_print(client.error());
  }
  const link_settings& link = client->link;
  require(link.receive_window >= smallest_window && link.receive_window <= largest_window &&
              link.queue_depth >= least_receives && link.queue_depth <= most_receives &&
              link.max_message_size <= largest_message_limit && link.retry_count < 7 &&
              client->timeout > duration::zero(),
          "a query has put an option out of range");
}

void check_handshakes(std::string_view input) {
  const byte_view bytes = view_of(input);
  if (const auto said = require_round_trip(bytes, decode_hello)) {
    require(said->greeting.size() <= max_greeting_size && said->window >= smallest_window &&
                said->widest_window <= largest_window && said->version >= wire_version,
            "a hello is out of range");
    constexpr std::size_t token_offset = 24;
    byte_reader fields(bytes.subspan(token_offset));
    require(said->token == join_token{fields.get<std::uint64_t>(), fields.get<std::uint64_t>()} &&
                said->join_port == fields.get<std::uint16_t>() && fields.good(),
            "a hello has a token or a port that was not sent");
  }
  if (const auto said = require_round_trip(bytes, decode_join))
    require(input.starts_with(as_text(encode(*said))), "a join says what was not sent");
  if (const auto known = require_round_trip(bytes, decode_routes)) {
    require(frame_size(encode(*known).size()) <= link::assured_room, "routes do not fit one frame");
  }
  if (const auto offer = require_round_trip(bytes, decode_rdma_offer))
    check_packet_headers(*offer, byte_reader(bytes.subspan(26)));
  if (const auto header = require_round_trip(bytes, decode_record_start))
    require(header->body_size <= record_start::longest_body, "a record has no bound");
  if (const auto offer = require_round_trip(bytes, decode_verbs_offer)) {
    require(offer->mtu >= IBV_MTU_256 && offer->mtu <= IBV_MTU_4096 && offer->reads_served > 0 &&
                offer->pair_number > 1 && offer->pair_number < largest_pair_number,
            "a queue pair's description is out of range");
  }
  if (const auto terms = require_round_trip(bytes, decode_qpid_terms))
    check_qpid_packet(*terms, bytes.subspan(8));
  check_transfer_payloads(bytes);
  if (const auto refusal = decode_rdma_refusal(bytes)) require_safe_to_print(*refusal);
  if (!bytes.empty())
    require_safe_to_print(
        decode_rejection(static_cast<std::uint8_t>(bytes.front()), bytes.subspan(1)));
}

void check_ring(std::string_view input) {
  constexpr std::size_t size = 4096;
  ring_control control{};
  // Unlike a real ring its second half is no mirror, which changes what is read but not from where.
  std::vector<std::uint64_t> memory(2 * size / sizeof(std::uint64_t));
  const ring_view ring{&control, reinterpret_cast<std::byte*>(memory.data()), size};
  const auto inside = [&](const std::byte* start, std::size_t length) {
    return start >= ring.data && start + length <= ring.data + 2 * size;
  };
  ring_reader reader(ring);
  ring_writer writer(ring);

  for (byte_reader script(view_of(input)); script.good();) {
    switch (script.get<std::uint8_t>() % 5) {
      case 0: {
        const std::size_t line = script.get<std::uint8_t>();
        ring.word_at(line * ring_line).store(script.get<std::uint64_t>());
        break;
      }
      case 1: control.read_position = script.get<std::uint64_t>(); break;
      case 2:
        writer.refresh();
        writer.take_all_room();
        break;
      case 3:
        require(writer.room() <= ring.longest_record() && inside(writer.payload(), writer.room()),
                "the writer may leave the ring");
        if (writer.room() > 0)
          writer.publish(std::min<std::size_t>(writer.room(), 8 + 8 * script.get<std::uint8_t>()));
        writer.prepare();
        break;
      default:
        if (byte_view record; reader.peek(record) == ring_reader::state::ready) {
          require(record.empty() || inside(record.data(), record.size()),
                  "a record leaves the ring");
          reader.consume(record);
        }
    }
  }
}

}  // namespace rdmio::test
