#pragma once

#include <vector>

#include "memory/heap_pool.hpp"
#include "transport/link.hpp"

namespace rdmio::detail {

/// Puts TLS records on a link: as they are on a byte stream, and else in `tls` frames. It keeps
/// what the link has no room for, since OpenSSL cannot take a record back.
class record_writer {
 public:
  /// The most plain text in a record.
  static constexpr std::size_t record_size = std::size_t{16} << 10;

  record_writer(link& out, heap_pool& pool) noexcept : out_(out), pool_(pool) {}

  /// False if there is no memory.
  bool put(byte_view records) noexcept;
  /// Writes what has been kept. Unless that is all, the link's `on_room` or `on_lost` follows.
  bool drain() noexcept;
  bool has_backlog() const noexcept { return !backlog_.empty(); }
  void drop_backlog() noexcept;

  /// As `link::reserve`, for the records of so much plain text. Yields how much of that fits, or 0.
  std::size_t reserve(std::size_t wanted) noexcept;

 private:
  struct piece {
    block_ptr holder;
    byte_view unwritten;
  };

  void write(byte_view& bytes) noexcept;

  link& out_;
  heap_pool& pool_;
  std::vector<piece> backlog_;
  std::size_t first_unwritten_ = 0;
};

}  // namespace rdmio::detail
