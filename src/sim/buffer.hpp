#pragma once

#include <span>
#include <vector>

#include "sim/world.hpp"

namespace rdmio::sim {

/// The memory of one posted request, which is the card's until the request completes.
class posted_buffer {
 public:
  struct piece {
    std::byte* data;
    std::uint32_t length;
    std::uint32_t key;
  };
  /// What to compare later. A READ's sink is not watched: several READs may share one.
  enum class watch { nothing, ends, contents };

  posted_buffer() = default;
  /// Checks the keys, reporting a bad one against `user`.
  posted_buffer(world& w, const object& user, const ibv_pd* pd, std::span<const ibv_sge> entries,
                unsigned access, watch watched);

  std::uint64_t length() const { return length_; }
  std::span<const piece> pieces() const { return pieces_; }
  /// False if a key was bad when it was posted.
  bool valid() const { return valid_; }

  /// From `hold` to `release`, deregistering its regions is a violation.
  void hold(world& w);
  void release(world& w);
  /// Whether the card can still get at the memory. Ask before touching `pieces()`.
  bool reachable(world& w, const object& user);
  /// Reports a change since the buffer was posted, once.
  void check_unchanged(world& w, const object& user, std::uint64_t wr_id);
  void stop_watching() { watched_ = watch::nothing; }

 private:
  std::uint64_t fingerprint() const;
  void count_uses(world& w, int change) const;

  std::vector<piece> pieces_;
  std::uint64_t length_ = 0;
  std::uint64_t fingerprint_ = 0;
  watch watched_ = watch::nothing;
  bool valid_ = true;
  bool held_ = false;
};

/// Copies `count` bytes that start `offset` bytes into both lists.
void copy_pieces(std::span<const posted_buffer::piece> to,
                 std::span<const posted_buffer::piece> from, std::uint64_t offset,
                 std::uint64_t count);

}  // namespace rdmio::sim
