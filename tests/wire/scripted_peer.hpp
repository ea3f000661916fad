#pragma once

#include <rdmio/loop.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "api/connection_access.hpp"

namespace rdmio::test {

std::string frame(detail::frame_type type, std::string_view payload, std::uint8_t flags = 0);
std::string number_frame(detail::frame_type type, std::uint64_t number, std::uint8_t flags = 0);
std::string expose_frame(const detail::window_record& said, std::uint8_t flags = 0);
/// `bytes` is for a write.
std::string request_frame(detail::frame_type type, const detail::served_request& asked,
                          std::uint8_t flags = 0, std::string_view bytes = {});
/// What it encloses is all 'x'.
std::string offer_frame(std::span<const detail::message_offer::piece> pieces,
                        std::size_t enclosed = 0);

/// An open connection whose link is a test: it says any bytes, and keeps what the connection
/// writes.
class scripted_peer {
 public:
  static constexpr std::size_t window = 1024;
  static constexpr std::size_t max_message_size = 4096;
  static constexpr std::size_t zero_copy_threshold = 256;

  /// With `direct`, messages can be offered. A piece with an odd key must be fetched with frames.
  explicit scripted_peer(loop& owner, bool direct = false);
  ~scripted_peer();

  connection& subject() noexcept { return subject_; }
  /// Delivers the bytes as a byte stream would, behind what was left over before.
  void say(std::string_view bytes, bool lend = false);
  /// Whether the link refuses to make room.
  void set_blocked(bool blocked);
  /// Fills the oldest piece that is being fetched directly with 'x'.
  void finish_fetch();
  const std::string& heard() const noexcept;

 private:
  class script;

  script* link_;
  connection subject_;
};

}  // namespace rdmio::test
