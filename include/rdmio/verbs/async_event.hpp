#pragma once

#include <infiniband/verbs.h>

#include <rdmio/detail/language.hpp>

#include <cstdint>

namespace rdmio::verbs {

/// An asynchronous event of a device, already acknowledged. Fields that do not apply to its type
/// are zero. The object may be gone by now: compare the handles with `native()`, never follow them.
struct async_event {
  ibv_event_type type{};
  std::uint32_t qp_number = 0;
  const ibv_cq* cq = nullptr;
  const ibv_srq* srq = nullptr;
  std::uint8_t port = 0;
};

}  // namespace rdmio::verbs
