#pragma once

#include <rdmio/engine/operation.hpp>
#include <rdmio/gpu.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/transfer.hpp>

#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

namespace rdmio {

inline constexpr std::size_t max_pool_regions = 65'536;
/// For one lease or transfer.
inline constexpr std::size_t max_listed_blocks = std::size_t{1} << 22;
inline constexpr duration max_lease_time = std::chrono::days(365);

class engine_peer;

namespace detail {
class lease_core;
class pool_handle;
}  // namespace detail

/// Memory for a pool, the host's or a GPU's. Constant bytes make a pool that is only ever a source.
struct pool_region {
  template <detail::plain_range Range>
  pool_region(Range&& plain) noexcept
      : bytes(std::as_bytes(std::span(plain))),
        writable(!std::is_const_v<typename decltype(std::span(plain))::element_type>) {}

  std::span<const std::byte> bytes;
  bool writable;
};

struct pool_options {
  /// What keeps the regions in existence. The pool releases it, on any thread, once nothing uses
  /// them. Without it they are borrowed.
  std::shared_ptr<void> owner = {};
  /// For memory that can go away unannounced. It is called on a worker thread before each transfer
  /// of a peer's, and its error refuses that transfer.
  std::function<result<void>()> check = {};
};

/// The numbers of some blocks, from braces or any range of integers.
struct block_list {
  block_list() = default;
  block_list(std::initializer_list<std::int64_t> listed) : numbers(listed) {}
  template <std::ranges::common_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  block_list(const Range& listed) {
    if constexpr (std::ranges::contiguous_range<const Range>) {
      if (listed.begin() != listed.end()) location = locate(std::ranges::data(listed));
    }
    if (location && !location->gpu) numbers.assign(listed.begin(), listed.end());
  }

  std::vector<std::int64_t> numbers;
  /// Of the range. Unless the processor could read it, every use of this list is refused.
  result<memory_location> location;
};

/// Whoever has it may use the lease, so treat it as a secret. 128 of its bits are random.
using lease_token = std::array<std::byte, 32>;

/// Closing a pool or its engine revokes its leases.
enum class lease_end { revoked = 1, expired };

/// Some blocks of a pool, lent to whoever presents the token, for any number of transfers. Any
/// thread may use it, and its copies are the same lease. Dropping it does not end it.
class engine_lease {
 public:
  explicit engine_lease(std::shared_ptr<detail::lease_core> core) noexcept
      : core_(std::move(core)) {}

  const lease_token& token() const noexcept;

  /// Makes it last for `ttl` from now. Fails with `errc::access_denied` if it has ended.
  [[nodiscard]] result<void> renew(detail::any_duration ttl) const;

  /// Ends it, and fails its transfers. Once this has completed the blocks are yours again, whatever
  /// the peers do. It cannot be cancelled or time out, and fails only in a forked child.
  engine_operation<> revoke() const;
  /// Completes once it has ended and the blocks are yours again. Cancelling stops only the wait.
  engine_operation<lease_end> ended() const;
  /// Completes once `transfers` have succeeded, and fails with `errc::access_denied` if it ends
  /// first. The lease goes on, so revoke it before you change its blocks or trust a write.
  engine_operation<> finished(std::uint64_t transfers = 1) const;

 private:
  std::shared_ptr<detail::lease_core> core_;
};

/// Regions that are cut into blocks. Block `i` is the `i`-th block of every region. Any thread may
/// use it, and its copies are the same pool.
///
/// If the regions are borrowed, the last copy to go closes the pool and waits for that, except in a
/// callback. The operation that made it has a copy. With an `owner`, the leases and transfers go on
/// without it.
class engine_pool {
 public:
  explicit engine_pool(std::shared_ptr<detail::pool_handle> handle) noexcept
      : handle_(std::move(handle)) {}

  std::size_t regions() const noexcept;
  std::size_t blocks() const noexcept;
  std::size_t block_bytes() const noexcept;
  /// The number of the GPU that it lies on, or nothing for the host's memory.
  std::optional<int> gpu() const noexcept;

  /// Lends `blocks` for `ttl`, with `rights::read` or `rights::write`. On a GPU, its transfers wait
  /// for the work that `after` has been given so far. This call does not, and the time runs from
  /// now.
  [[nodiscard]] result<engine_lease> lease(block_list blocks, rights allowed,
                                           detail::any_duration ttl, gpu_stream after = {}) const;

  /// Revokes its leases and fails its transfers. Once this has completed, the regions may go. It
  /// cannot be cancelled or time out.
  engine_operation<> close() const;

 private:
  friend engine_peer;

  std::shared_ptr<detail::pool_handle> handle_;
};

}  // namespace rdmio
