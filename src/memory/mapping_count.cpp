#include "memory/mapping_count.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "base/proc_file.hpp"

namespace rdmio::detail {
namespace {

/// For the heap, buffers and threads of the connections that there are already.
constexpr long mappings_kept_free = 1024;
/// The kernel's default, for where /proc does not say.
constexpr long usual_mapping_limit = 65'530;
/// At most one part in this many of the time goes to counting.
constexpr int counting_share = 50;

struct mapping_tally {
  void count() noexcept {
    const auto start = std::chrono::steady_clock::now();
    long lines = 0;
    if (read_proc_file("/proc/self/maps",
                       [&](std::string_view text) { lines += std::ranges::count(text, '\n'); }))
      in_use = lines;
    limit = read_proc_number("/proc/sys/vm/max_map_count").value_or(limit);
    const auto end = std::chrono::steady_clock::now();
    good_until = end + (end - start) * counting_share;
  }

  std::mutex mutex;
  long limit = usual_mapping_limit;
  /// At the last count, and by the claims since.
  long in_use = 0;
  std::chrono::steady_clock::time_point good_until;
};

}  // namespace

result<mapping_claim> mapping_claim::make(int mappings, count basis) noexcept {
  auto& tally = process_wide<mapping_tally>();
  const std::scoped_lock lock(tally.mutex);
  if (basis == count::now || std::chrono::steady_clock::now() >= tally.good_until) tally.count();
  if (tally.in_use + mappings + mappings_kept_free > tally.limit) {
    return failure(worded(errc::no_resources, [&] {
      return "the process is near its limit of " + std::to_string(tally.limit) +
             " mappings (raise vm.max_map_count)";
    }));
  }
  tally.in_use += mappings;
  mapping_claim made;
  made.mappings_ = mappings;
  return made;
}

mapping_claim::~mapping_claim() {
  if (mappings_ == 0) return;
  auto& tally = process_wide<mapping_tally>();
  const std::scoped_lock lock(tally.mutex);
  tally.in_use -= mappings_;
}

}  // namespace rdmio::detail
