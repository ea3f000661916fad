#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace rdmio::test {

/// Memory for a pool, whose blocks are filled with stamps. A stamp gives each block of a list, and
/// each region, other words, so a byte that is stale or in the wrong place shows.
class stamped_memory {
 public:
  stamped_memory(std::size_t count, std::size_t blocks, std::size_t block_bytes)
      : regions(count, std::vector<std::uint64_t>(blocks * block_bytes / 8)),
        words_(block_bytes / 8) {}

  void stamp(std::span<const std::int64_t> blocks, std::uint64_t value) {
    for_each(blocks, value, [this](std::uint64_t* first, std::uint64_t word) {
      // By doubling, which is quick in a build without optimisation too.
      *first = word;
      for (std::size_t done = 1; done < words_; done *= 2)
        std::memcpy(first + done, first, 8 * std::min(done, words_ - done));
    });
  }

  bool has(std::span<const std::int64_t> blocks, std::uint64_t value) {
    bool all = true;
    for_each(blocks, value, [&](const std::uint64_t* first, std::uint64_t word) {
      all = all && *first == word && std::memcmp(first, first + 1, 8 * (words_ - 1)) == 0;
    });
    return all;
  }

  std::vector<std::vector<std::uint64_t>> regions;

 private:
  template <class Visit>
  void for_each(std::span<const std::int64_t> blocks, std::uint64_t value, Visit visit) {
    std::uint64_t place = value << 20;
    for (auto& region : regions) {
      for (const std::int64_t each : blocks)
        visit(region.data() + each * words_, ++place * 0x9e37'79b9'7f4a'7c15);
    }
  }

  std::size_t words_;
};

}  // namespace rdmio::test
