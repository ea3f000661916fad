#include "wire/transfer_codec.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t offer_header_size = 8;
constexpr std::size_t offer_piece_size = 24;

/// A private copy, padded with zeros.
template <std::size_t Size>
std::array<std::byte, Size> snapshot(byte_view shared) noexcept {
  std::array<std::byte, Size> copy{};
  copy_bytes(copy.data(), shared.first(std::min(Size, shared.size())));
  asm volatile("" : "+m"(copy));
  return copy;
}

}  // namespace

void window_record::encode(std::byte* to) const noexcept {
  store(to, id);
  store(to + 8, size);
  store(to + 16, place.address);
  store(to + 24, place.key);
  store<std::uint32_t>(to + 28, static_cast<std::uint8_t>(allowed) | (card_atomics ? 1U << 8 : 0) |
                                    (card_only ? 2U << 8 : 0) | (keyless ? 4U << 8 : 0) |
                                    (takes_bulk ? 8U << 8 : 0) | (on_gpu ? 16U << 8 : 0) |
                                    (takes_slots ? 32U << 8 : 0));
  store(to + 30, static_cast<std::uint8_t>(nearer));
}

std::optional<window_record> window_record::decode(byte_view payload) noexcept {
  const auto fields = snapshot<wire_size>(payload);
  const window_record notice{load<std::uint64_t>(fields.data()),
                             load<std::uint64_t>(&fields[8]),
                             {load<std::uint64_t>(&fields[16]), load<std::uint32_t>(&fields[24])},
                             static_cast<rights>(fields[28]),
                             (load<std::uint8_t>(&fields[29]) & 1) != 0,
                             (load<std::uint8_t>(&fields[29]) & 2) != 0,
                             (load<std::uint8_t>(&fields[29]) & 4) != 0,
                             (load<std::uint8_t>(&fields[29]) & 8) != 0,
                             (load<std::uint8_t>(&fields[29]) & 16) != 0,
                             (load<std::uint8_t>(&fields[29]) & 32) != 0,
                             static_cast<std::int8_t>(fields[30])};
  const bool sound = payload.size() == wire_size && notice.size > 0 &&
                     !(notice.keyless && (notice.card_only || notice.card_atomics)) &&
                     (notice.keyless || !notice.takes_bulk) && grants(all_rights, notice.allowed) &&
                     fits_within(notice.place.address, notice.size, UINT64_MAX);
  return sound ? std::optional(notice) : std::nullopt;
}

void served_request::encode(std::byte* to, std::size_t size) const noexcept {
  store(to, id);
  store(to + 8, offset);
  if (size == write_header_size) return;
  store(to + 16, operand);
  store(to + 24, desired);
}

served_request served_request::decode(byte_view fields) noexcept {
  const auto copy = snapshot<wire_size>(fields);
  return {load<std::uint64_t>(copy.data()), load<std::uint64_t>(&copy[8]),
          load<std::uint64_t>(&copy[16]), load<std::uint64_t>(&copy[24])};
}

void range_list::encode(std::byte* to, std::uint64_t id, std::uint64_t base,
                        std::span<const transfer> ranges) noexcept {
  store(to, id);
  store<std::uint64_t>(to + 8, ranges.size());
  for (const transfer& each : ranges) {
    to += 16;
    store<std::uint64_t>(to, base + each.remote_offset);
    store<std::uint64_t>(to + 8, each.size);
  }
}

bool range_list::decode(byte_view& payload) noexcept {
  const auto take_pair = [&payload] {
    std::array<std::uint64_t, 2> pair{load<std::uint64_t>(payload.data()),
                                      load<std::uint64_t>(&payload[8])};
    asm volatile("" : "+r"(pair[0]), "+r"(pair[1]));
    payload = payload.subspan(16);
    return pair;
  };
  if (payload.size() < wire_size(1)) return false;
  const auto [window, listed] = take_pair();
  if (listed > most || payload.size() < 16 * listed) return false;
  id = window;
  count = listed;
  end = total = 0;
  for (transfer& each : std::span(ranges).first(count)) {
    const auto [offset, size] = take_pair();
    if (size > longest || !fits_within(offset, size, UINT64_MAX)) return false;
    each = {0, offset, size};
    end = std::max(end, offset + size);
    total += size;
  }
  return total > 0;
}

std::size_t message_offer::message_size() const noexcept {
  std::size_t total = enclosed;
  for (const piece& each : std::span(pieces).first(count)) total += each.size;
  return total;
}

std::size_t message_offer::table_size() const noexcept {
  return offer_header_size + count * offer_piece_size;
}

std::byte* message_offer::encode(std::byte* to) const noexcept {
  store<std::uint64_t>(to, count);
  to += offer_header_size;
  for (const piece& each : std::span(pieces).first(count)) {
    store(to, each.gap);
    store(to + 4, each.size);
    store(to + 8, each.place.address);
    store<std::uint64_t>(to + 16, each.place.key);
    to += offer_piece_size;
  }
  return to;
}

std::optional<message_offer> message_offer::decode(byte_view payload) noexcept {
  const auto table = snapshot<offer_header_size + most_pieces * offer_piece_size>(payload);
  message_offer offer;
  offer.count = load<std::uint32_t>(table.data());
  if (offer.count == 0 || offer.count > most_pieces || offer.table_size() > payload.size())
    return std::nullopt;
  offer.enclosed = payload.size() - offer.table_size();
  std::size_t gaps = 0;
  const std::byte* at = &table[offer_header_size];
  for (piece& each : std::span(offer.pieces).first(offer.count)) {
    each = {load<std::uint32_t>(at),
            load<std::uint32_t>(at + 4),
            {load<std::uint64_t>(at + 8), load<std::uint32_t>(at + 16)}};
    if (each.size == 0 || !fits_within(each.place.address, each.size, UINT64_MAX))
      return std::nullopt;
    gaps += each.gap;
    at += offer_piece_size;
  }
  if (gaps > offer.enclosed || offer.enclosed > most_enclosed) return std::nullopt;
  return offer;
}

}  // namespace rdmio::detail
