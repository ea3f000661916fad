#include "connection/rma/atomic_claim.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/failure.hpp"
#include "base/fork.hpp"

namespace rdmio::detail {
namespace {

struct claim_registry {
  std::mutex mutex;
  /// By server. Most programs have only one, and then nothing is searched.
  std::map<std::string, std::multiset<std::pair<std::uintptr_t, std::uintptr_t>>> ranges;
};

claim_registry& all_claims() noexcept { return process_wide<claim_registry>(); }

}  // namespace

result<atomic_claim> atomic_claim::make(const memory_part& bytes, std::string device) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data);
  const std::uintptr_t end = start + bytes.size;
  const auto overlaps = [&](const auto& held) { return held.first < end && held.second > start; };
  const std::scoped_lock lock(all_claims().mutex);
  // The processor's empty name comes first.
  for (const auto& [server, held] : all_claims().ranges) {
    if (server == device || std::ranges::none_of(held, overlaps)) continue;
    if (!server.empty()) {
      return failure(errc::unsupported,
                     server +
                         " serves atomics on these bytes for another peer, and this "
                         "connection's would not be atomic with those (take card_atomics=true off "
                         "all of them)");
    }
    device.clear();
  }
  atomic_claim made;
  made.range_ = *all_claims().ranges[device].emplace(start, end);
  made.device_ = std::move(device);
  return made;
}

atomic_claim::~atomic_claim() {
  if (range_.second == 0) return;
  const std::scoped_lock lock(all_claims().mutex);
  auto& held = all_claims().ranges.find(device_)->second;
  held.erase(held.find(range_));
}

}  // namespace rdmio::detail
