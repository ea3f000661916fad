#pragma once

#include <mutex>
#include <unordered_map>
#include <vector>

#include "memory/region.hpp"
#include "memory/registration.hpp"

namespace rdmio::detail {

/// What a caller keeps between its tries, so that each finds the large registrations that the ones
/// before have started. Nobody else may find those: the bytes can be freed when the caller gives
/// up.
using registration_tries = std::vector<registration_ptr>;

/// Registers users' memory with one device. No registration that it keeps has remote rights.
/// While a large one is being made, a call fails with `errc::would_block`. Thread-safe.
class registrar : public std::enable_shared_from_this<registrar> {
 public:
  /// Strict is for exposed bytes, since their owner may watch a peer's writes without a completion,
  /// and the later of two writes must win.
  enum class ordering { relaxed, strict };

  registrar(verbs::protection_domain domain, bool has_windows) noexcept
      : domain_(std::move(domain)), has_windows_(has_windows) {}

  const verbs::protection_domain& domain() const noexcept { return domain_; }

  /// All of a region, kept for as long as it lasts. A strict one takes the place of a relaxed one.
  /// Its `access` tells whether the card can write to it, and bind memory windows to it.
  result<registration_ptr> whole(loop_core& loop, region& home, ordering least) noexcept;
  /// Just these bytes, for as long as the caller holds it.
  result<registration_ptr> exactly(loop_core& loop, const memory_part& bytes, unsigned access,
                                   registration_tries& tries) noexcept;
  /// Just these bytes, to bind memory windows to. All windows on the same bytes of a region share
  /// it.
  result<registration_ptr> window_base(loop_core& loop, const memory_part& bytes,
                                       registration_tries& tries) noexcept;
  /// For a registration that only saves a copy: fails if it would take the process's pins past half
  /// of the locked-memory limit, which new connections need.
  result<void> check_affordable(const memory_part& bytes) noexcept;

  /// Whether the card is known not to reach this GPU memory.
  bool has_refused(const region& home) noexcept;

  void forget(const region& gone) noexcept;

 private:
  struct known_region {
    registration_ptr whole;
    /// Until when a large one that has failed stays. All who waited for it must hear of that.
    std::optional<time_point> failed_until;
    /// The kernel does not pin it for writing.
    bool read_only = false;
    std::vector<std::weak_ptr<const registration>> bases;
  };

  unsigned access_for(const memory_part& all, const known_region& known,
                      ordering least) const noexcept;
  registration_ptr find_or_start(loop_core& loop, region& home, ordering least);
  bool give_up_writing(loop_core& loop, const region& home, const registration_ptr& failed);

  verbs::protection_domain domain_;
  bool has_windows_;
  std::mutex mutex_;
  std::unordered_map<const region*, known_region> regions_;
};

}  // namespace rdmio::detail
