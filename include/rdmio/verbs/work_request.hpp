#pragma once

#include <endian.h>
#include <infiniband/verbs.h>
#include <rdmio/error.hpp>

#include <cstdint>
#include <optional>
#include <span>

namespace rdmio::verbs {

/// Where a one-sided operation acts in the peer's memory.
struct remote_address {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

// Each function below fills in one request, to be linked through `next` and posted. It points to
// `parts`, which must last until the post returns. `flags` are IBV_SEND_* bits. Carry at least one
// byte: several drivers mishandle a request without parts.

inline ibv_recv_wr receive_request(std::uint64_t id, std::span<ibv_sge> parts) noexcept {
  return {.wr_id = id,
          .next = nullptr,
          .sg_list = parts.data(),
          .num_sge = static_cast<int>(parts.size())};
}

inline ibv_send_wr send_request(std::uint64_t id, std::span<ibv_sge> parts,
                                unsigned flags = IBV_SEND_SIGNALED) noexcept {
  ibv_send_wr request{};
  request.wr_id = id;
  request.sg_list = parts.data();
  request.num_sge = static_cast<int>(parts.size());
  request.opcode = IBV_WR_SEND;
  request.send_flags = flags;
  return request;
}

/// `immediate` is in host byte order. Most iWARP devices have no immediate data.
inline ibv_send_wr send_with_immediate_request(std::uint64_t id, std::span<ibv_sge> parts,
                                               std::uint32_t immediate,
                                               unsigned flags = IBV_SEND_SIGNALED) noexcept {
  ibv_send_wr request = send_request(id, parts, flags);
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = htobe32(immediate);
  return request;
}

inline ibv_send_wr write_request(std::uint64_t id, std::span<ibv_sge> parts, remote_address to,
                                 unsigned flags = IBV_SEND_SIGNALED) noexcept {
  ibv_send_wr request = send_request(id, parts, flags);
  request.opcode = IBV_WR_RDMA_WRITE;
  request.wr.rdma = {.remote_addr = to.address, .rkey = to.key};
  return request;
}

/// One part only, and on iWARP its region needs IBV_ACCESS_REMOTE_WRITE.
inline ibv_send_wr read_request(std::uint64_t id, ibv_sge& into, remote_address from,
                                unsigned flags = IBV_SEND_SIGNALED) noexcept {
  ibv_send_wr request = write_request(id, {&into, 1}, from, flags);
  request.opcode = IBV_WR_RDMA_READ;
  return request;
}

/// `word` is 8 bytes and 8-aligned, and its old value goes to `previous`. Needs `atomic_cap`.
inline ibv_send_wr fetch_add_request(std::uint64_t id, ibv_sge& previous, remote_address word,
                                     std::uint64_t addend,
                                     unsigned flags = IBV_SEND_SIGNALED) noexcept {
  ibv_send_wr request = send_request(id, {&previous, 1}, flags);
  request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
  request.wr.atomic = {
      .remote_addr = word.address, .compare_add = addend, .swap = 0, .rkey = word.key};
  return request;
}

/// Has the same needs as `fetch_add_request`.
inline ibv_send_wr compare_swap_request(std::uint64_t id, ibv_sge& previous, remote_address word,
                                        std::uint64_t expected, std::uint64_t desired,
                                        unsigned flags = IBV_SEND_SIGNALED) noexcept {
  ibv_send_wr request = fetch_add_request(id, previous, word, expected, flags);
  request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
  request.wr.atomic.swap = desired;
  return request;
}

/// The immediate data of a successful receive, in host byte order, if it has any.
inline std::optional<std::uint32_t> immediate_of(const ibv_wc& completion) noexcept {
  if (completion.status != IBV_WC_SUCCESS || (completion.wc_flags & IBV_WC_WITH_IMM) == 0) {
    return std::nullopt;
  }
  return be32toh(completion.imm_data);
}

}  // namespace rdmio::verbs

namespace rdmio::detail {

[[gnu::cold]] error post_failure(int status, const ibv_send_wr& chain,
                                 const ibv_send_wr* refused) noexcept;
[[gnu::cold]] error post_failure(int status, const ibv_recv_wr& chain,
                                 const ibv_recv_wr* refused) noexcept;

/// Some drivers report a failure only through the status, and others only through `refused`.
template <class Request>
[[gnu::always_inline]] inline result<> post_outcome(int status, const Request& chain,
                                                    Request* refused, Request** unposted) noexcept {
  if (status == 0 && refused == nullptr) [[likely]] {
    return {};
  }
  if (unposted != nullptr) *unposted = refused;
  return std::unexpected(post_failure(status, chain, refused));
}

}  // namespace rdmio::detail
