#pragma once

#include <rdmio/error.hpp>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

// Apache Qpid's RDMA wire, without any I/O. docs/qpid.md describes it.

namespace rdmio::detail {

/// Each end posts this many receives, whatever the credit.
inline constexpr std::uint32_t qpid_receives = 64;
/// What a receive holds beyond the largest message.
inline constexpr std::size_t qpid_trailer_size = 4;
/// The most that Qpid's echo server takes, and the most that we do.
inline constexpr std::size_t usual_qpid_message = std::size_t{16} << 10;
inline constexpr std::size_t largest_qpid_message = std::size_t{64} << 10;

/// The private data of the request, which the reply repeats.
struct qpid_terms {
  std::uint32_t message_size = 0;
  std::uint16_t credit = 0;
  std::uint16_t version = 1;

  bool operator==(const qpid_terms&) const = default;
};

std::vector<std::byte> encode(const qpid_terms& terms);
result<qpid_terms> decode_qpid_terms(byte_view private_data);

/// One SEND. Its payload is empty if it only returns credit.
struct qpid_packet {
  byte_view payload;
  std::uint32_t credit = 0;
};

struct encoded_qpid_packet {
  std::size_t size;
  std::optional<std::uint32_t> immediate;
};

/// `to` has room for the payload and a trailer. Immediate data is in host byte order.
encoded_qpid_packet encode(const qpid_packet& packet, unsigned version, std::byte* to) noexcept;
/// A failure says what the peer did, as in "sent ...".
std::expected<qpid_packet, const char*> decode_qpid_packet(const qpid_terms& terms, byte_view bytes,
                                                           std::optional<std::uint32_t> immediate);

/// Both ends' credit. A receive is owed once it is posted again, which can be long after its SEND.
class qpid_credits {
 public:
  explicit qpid_credits(std::uint32_t initial) noexcept
      : initial_(initial), ours_(initial), peers_(initial) {}

  /// A SEND has come. False if the peer had no credit for it.
  bool consume() noexcept { return peers_-- > 0; }
  /// False if the peer returns more than we have spent.
  bool add(std::uint32_t returned) noexcept { return (ours_ += returned) <= initial_; }
  void reposted(bool had_message) noexcept {
    ++owed_;
    owes_for_message_ |= had_message;
  }

  /// The last credit is kept for a SEND without a message, which the peer never has to hold on to.
  /// Only a peer that has none left, and so could not answer that, gets a message with it.
  bool allow_message() const noexcept {
    return ours_ > 1 || (ours_ == 1 && peers_ == 0 && owed_ > 0);
  }

  /// With little credit, half of the receives are never owed, so then it is due once the peer can
  /// send no message.
  bool return_is_due() const noexcept {
    const bool starved = owed_ + 1 >= initial_ && (owed_ > 1 || owes_for_message_);
    return ours_ > 0 && (owed_ > qpid_receives / 2 || starved);
  }

  /// Whether neither end can send until we post a receive again.
  bool deadlocked() const noexcept { return ours_ == 1 && peers_ == 0 && owed_ == 0; }

  /// Spends a credit, and gives what that SEND returns.
  std::uint32_t spend() noexcept {
    --ours_;
    peers_ += owed_;
    owes_for_message_ = false;
    return std::exchange(owed_, 0);
  }

 private:
  std::uint32_t initial_;
  std::uint32_t ours_;
  std::uint32_t peers_;
  std::uint32_t owed_ = 0;
  bool owes_for_message_ = false;
};

}  // namespace rdmio::detail
