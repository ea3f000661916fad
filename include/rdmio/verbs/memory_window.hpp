#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>
#include <rdmio/verbs/work_request.hpp>

#include <cstddef>
#include <cstdint>

namespace rdmio::verbs {

class memory_region;
class queue_pair;

/// A type-2 memory window: a key to part of one region that works through one queue pair only.
/// It keeps both alive, since neither can be destroyed under a bound window, and must outlive its
/// posted requests. Destroying it revokes the key. Not thread-safe.
class memory_window : public owner<ibv_mw> {
 public:
  memory_window() = default;

  /// `region` needs IBV_ACCESS_MW_BIND. A device without windows gives `errc::unsupported`.
  [[nodiscard]] static result<memory_window> create(const queue_pair& pair,
                                                    const memory_region& region);

  /// A window that is given its region with each bind, and does not keep that alive.
  [[nodiscard]] static result<memory_window> create(const queue_pair& pair);

  /// Posts a request on the queue pair that opens the range under a new key, with the
  /// IBV_ACCESS_REMOTE_* bits in `access`. A bound window must be invalidated first. A key has 8
  /// changing bits, so it recurs after 256 binds. Soft-RoCE does not enforce the range.
  [[nodiscard]] result<> bind(std::uint64_t id, std::size_t offset, std::size_t size,
                              unsigned access, unsigned flags = IBV_SEND_SIGNALED);
  /// The same for any region of the domain, which must last until the window is invalidated.
  [[nodiscard]] result<> bind(std::uint64_t id, const memory_region& region, std::size_t offset,
                              std::size_t size, unsigned access,
                              unsigned flags = IBV_SEND_SIGNALED);
  /// Posts a request on the queue pair that revokes the key of the last bind.
  [[nodiscard]] result<> invalidate(std::uint64_t id, unsigned flags = IBV_SEND_SIGNALED);

  /// What the peer needs to reach the first byte of the last bind.
  remote_address remote() const noexcept { return {.address = address_, .key = native()->rkey}; }

 private:
  using owner::owner;

  ibv_qp* pair_ = nullptr;
  ibv_mr* region_ = nullptr;
  std::uint64_t region_address_ = 0;
  std::uint64_t address_ = 0;
};

}  // namespace rdmio::verbs
