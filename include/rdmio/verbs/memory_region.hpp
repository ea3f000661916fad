#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>
#include <rdmio/verbs/work_request.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmio::verbs {

class protection_domain;

/// Registered memory. Keeps its domain alive, but does not own the bytes: they must outlive it,
/// and it must outlive the posted requests that use it. Thread-safe.
class memory_region : public owner<ibv_mr> {
 public:
  memory_region() = default;

  /// Pins at least one byte. `access` holds IBV_ACCESS_* bits; remote writes and atomics imply
  /// local writes. Read-only memory takes none of those three. Passing the locked-memory limit
  /// gives `errc::no_resources`, and writing to a shared mapping of a disk file
  /// `errc::unsupported`.
  [[nodiscard]] static result<memory_region> create(const protection_domain& domain,
                                                    std::span<const std::byte> bytes,
                                                    unsigned access);

  /// Registers part of a dma-buf, such as GPU memory, or gives `errc::unsupported` if the driver
  /// cannot. Requests name its first byte by `address`, which must have the same offset in its
  /// page as `offset`. The descriptor stays the caller's. Never send such memory inline.
  [[nodiscard]] static result<memory_region> create_from_dmabuf(const protection_domain& domain,
                                                                int fd, std::uint64_t offset,
                                                                std::size_t size,
                                                                std::uint64_t address,
                                                                unsigned access);

  std::uint64_t address() const noexcept { return address_; }
  std::size_t size() const noexcept { return native()->length; }
  std::uint32_t local_key() const noexcept { return native()->lkey; }
  std::uint32_t remote_key() const noexcept { return native()->rkey; }

  /// A part for a request. Only the device checks the range, and a bad one fails the queue pair.
  ibv_sge slice(std::size_t offset, std::uint32_t length) const noexcept {
    return {.addr = address_ + offset, .length = length, .lkey = local_key()};
  }
  /// What a peer needs to reach the byte at `offset`. The key opens the whole region.
  remote_address remote(std::size_t offset = 0) const noexcept {
    return {.address = address_ + offset, .key = remote_key()};
  }

 private:
  memory_region(const protection_domain& domain, ibv_mr* region, std::uint64_t address);

  std::uint64_t address_ = 0;
};

}  // namespace rdmio::verbs
