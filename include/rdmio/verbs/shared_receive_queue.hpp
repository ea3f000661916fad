#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>
#include <rdmio/verbs/work_request.hpp>

#include <cstdint>

namespace rdmio::verbs {

class protection_domain;

struct shared_receive_queue_options {
  std::uint32_t depth = 256;
  std::uint32_t parts = 1;  ///< Scatter entries in one request.
};

/// Receives that several queue pairs draw on. Keeps its domain alive. Thread-safe.
class shared_receive_queue : public owner<ibv_srq> {
 public:
  shared_receive_queue() = default;

  /// A device without shared receive queues gives `errc::unsupported`.
  [[nodiscard]] static result<shared_receive_queue> create(
      const protection_domain& domain, const shared_receive_queue_options& options = {});

  /// What the device gave, which may be more than was asked for.
  const shared_receive_queue_options& capacity() const noexcept { return capacity_; }

  /// Behaves like `queue_pair::post_receive`.
  [[nodiscard]] result<> post_receive(ibv_recv_wr& chain,
                                      ibv_recv_wr** unposted = nullptr) const noexcept {
    ibv_recv_wr* refused = nullptr;
    const int status = ibv_post_srq_recv(native(), &chain, &refused);
    return detail::post_outcome(status, chain, refused, unposted);
  }
  [[nodiscard]] result<> receive(std::uint64_t id, ibv_sge into) const noexcept {
    ibv_recv_wr request = receive_request(id, {&into, 1});
    return post_receive(request);
  }

  /// Asks for one IBV_EVENT_SRQ_LIMIT_REACHED when fewer than `limit` receives are left.
  [[nodiscard]] result<> arm_limit(std::uint32_t limit) const;

 private:
  using owner::owner;

  shared_receive_queue_options capacity_;
};

}  // namespace rdmio::verbs
