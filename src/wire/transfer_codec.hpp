#pragma once

#include <rdmio/transfer.hpp>

#include <array>
#include <optional>

#include "wire/frame.hpp"

// The payloads of the frames for windows, one-sided operations and offered messages.
// docs/protocol.md describes them. Decoding reads each byte once, since a peer on shm can still
// change them.

namespace rdmio::detail {

/// The window of one word through which a peer checks its card's atomics, and what that holds at
/// first.
inline constexpr std::uint64_t test_window_id = 0;
inline constexpr std::uint64_t test_word = 0x0102'0304'0506'0708;

/// The most requests that may wait for an `answer` in each lane.
inline constexpr std::size_t most_unanswered = 256;

/// Writes to a GPU are staged, so each lane may have only about this much unanswered. Each range
/// counts as some more bytes.
inline constexpr std::size_t most_staged_writes = std::size_t{8} << 20;
inline constexpr std::size_t staged_range_charge = 256;

/// Where a peer finds exposed bytes.
struct remote_place {
  std::uint64_t address = 0;
  std::uint32_t key = 0;

  bool operator==(const remote_place&) const = default;
};

/// An `expose` frame.
struct window_record {
  static constexpr std::size_t wire_size = 32;

  std::uint64_t id = 0;
  std::uint64_t size = 0;
  remote_place place;
  rights allowed = rights::none;
  /// Whether the owner's card serves atomics.
  bool card_atomics = false;
  /// Whether the owner's loop cannot reach the bytes.
  bool card_only = false;
  /// Whether the owner's card cannot, so that its loop serves everything.
  bool keyless = false;
  /// Whether that loop can move its bytes as bulk data.
  bool takes_bulk = false;
  /// Whether that loop copies them from and to a GPU, and whether it takes slots for that.
  bool on_gpu = false;
  bool takes_slots = false;
  /// On a rail: how much nearer its card is to that GPU than the path's.
  std::int8_t nearer = 0;

  void encode(std::byte* to) const noexcept;
  static std::optional<window_record> decode(byte_view payload) noexcept;
};

/// The number in a `bulk` frame.
enum class bulk_word : std::uint8_t { wanted = 1, ready = 2, failed = 3 };

/// A `read`, `pull`, `push`, `fetch_add` or `compare_swap` frame. The start of a `write` frame has
/// the first two.
struct served_request {
  static constexpr std::size_t wire_size = 32;
  static constexpr std::size_t write_header_size = 16;
  /// The flag of a `write` that asks for an answer.
  static constexpr std::uint8_t last_of_write = 1;
  /// The flag of a `read` or a `pull` whose id is a piece of an offered message.
  static constexpr std::uint8_t of_offer = 1;
  /// The flag of a `pull` for the oldest `push` that has had none.
  static constexpr std::uint8_t of_push = 2;
  /// The flag of a `pull` whose SEND must start with padding.
  static constexpr std::uint8_t padded = 4;
  /// The flag of an `answer` that says that the window has been cut.
  static constexpr std::uint8_t refused = 1;
  /// Of a request and its answer: they keep their order only with others that have it.
  static constexpr std::uint8_t independent = 2;
  /// Of a request: it is refused if the last `write` that was not independent has been.
  static constexpr std::uint8_t follows_write = 4;
  /// As `independent`, for the slices of striped transfers and the pieces of offers.
  static constexpr std::uint8_t slice = 8;
  /// Of a `read` or a `write`: it starts with a `range_list` instead.
  static constexpr std::uint8_t listed = 16;
  /// Of a `write`: its data comes in a `fragment`, which a byte stream moves without a copy.
  static constexpr std::uint8_t streamed = 32;
  /// Of a `write` or an `answer`: a `slot_reference` stands for its data. Of a `read`: one may.
  static constexpr std::uint8_t in_slot = 64;

  /// The flags of each lane. Answers are in order only within one.
  static constexpr std::array<std::uint8_t, 3> lanes{0, independent, slice};
  static constexpr std::size_t lane_of(std::uint8_t flags) noexcept {
    return (flags & slice) != 0 ? 2 : (flags & independent) != 0 ? 1 : 0;
  }

  std::uint64_t id = 0;
  std::uint64_t offset = 0;
  /// The size, the addend or the expected value.
  std::uint64_t operand = 0;
  std::uint64_t desired = 0;

  void encode(std::byte* to, std::size_t size) const noexcept;
  /// `fields` has at most `wire_size` bytes.
  static served_request decode(byte_view fields) noexcept;
};

/// Several ranges of one window, whose bytes travel one after another.
struct range_list {
  static constexpr std::size_t most = 64;
  /// A longer range gains nothing from it.
  static constexpr std::size_t longest = std::size_t{16} << 10;

  static constexpr std::size_t wire_size(std::size_t count) noexcept { return 16 + 16 * count; }
  static void encode(std::byte* to, std::uint64_t id, std::uint64_t base,
                     std::span<const transfer> ranges) noexcept;
  /// Reads it from the start of `payload`, and leaves the rest there. False if it is malformed.
  bool decode(byte_view& payload) noexcept;

  std::uint64_t id = 0;
  /// Where the furthest ends, and the sum of their sizes.
  std::uint64_t end = 0;
  std::size_t total = 0;
  std::size_t count = 0;
  std::array<transfer, most> ranges;
};

/// An `offer` frame: a message, most of whose bytes the receiver fetches.
struct message_offer {
  static constexpr std::size_t most_pieces = 8;
  static constexpr std::size_t most_enclosed = 1536;
  /// The most that may wait for `fetched`.
  static constexpr std::size_t most_open = 16;

  /// The place of a piece that only `read` frames can fetch.
  static constexpr remote_place framed{0, 1};
  /// That of one which is pulled as bulk data, and from a GPU.
  static constexpr remote_place on_gpu{0, 2};

  struct piece {
    /// How many of the enclosed bytes lie between the previous piece and this one.
    std::uint32_t gap = 0;
    std::uint32_t size = 0;
    /// On a card, all zeros mean that it must be pulled as bulk data.
    remote_place place;
  };

  /// What a `read` frame calls a piece. Offers count from 0.
  static constexpr std::uint64_t piece_id(std::uint64_t number, std::size_t index) noexcept {
    return number * most_pieces + index;
  }

  std::size_t message_size() const noexcept;
  std::size_t table_size() const noexcept;
  /// Writes the table, and returns where the enclosed bytes go.
  std::byte* encode(std::byte* to) const noexcept;
  /// The enclosed bytes are the last `enclosed` of the payload.
  static std::optional<message_offer> decode(byte_view payload) noexcept;

  std::array<piece, most_pieces> pieces{};
  std::size_t count = 0;
  std::size_t enclosed = 0;
};

/// Whether `size` bytes at `offset` lie within `total`.
constexpr bool fits_within(std::uint64_t offset, std::uint64_t size, std::uint64_t total) noexcept {
  return offset <= total && size <= total - offset;
}

constexpr bool grants(rights held, rights wanted) noexcept { return (held & wanted) == wanted; }

inline constexpr rights all_rights = rights::read_write | rights::atomic;

}  // namespace rdmio::detail
