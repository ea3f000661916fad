#pragma once

#include "memory/gpu/cuda_driver.hpp"

// What a program calls of the driver, and the library does not. scripts/check-cuda checks it too.

namespace rdmio::detail::cuda {

using graph = struct opaque_graph*;

inline constexpr status device_unavailable{46};
inline constexpr status already_registered{712};
inline constexpr status not_registered{713};
inline constexpr status illegal_address{700};
inline constexpr status capture_unsupported{900};
inline constexpr status capture_invalidated{901};
inline constexpr status unknown_error{999};
inline constexpr unsigned long legacy_stream = 1;
inline constexpr unsigned long per_thread_stream = 2;
inline constexpr unsigned attach_global = 1;

// clang-format off
#define RDMIO_CUDA_PROGRAM_FUNCTIONS(X) \
  X(driver_version, cuDriverGetVersion, int*) \
  X(context_create, cuCtxCreate_v2, context*, unsigned, device) \
  X(context_get, cuCtxGetCurrent, context*) \
  X(context_set, cuCtxSetCurrent, context) \
  X(stream_query, cuStreamQuery, stream) \
  X(begin_capture, cuStreamBeginCapture_v2, stream, capture_mode) \
  X(end_capture, cuStreamEndCapture, stream, graph*) \
  X(copy_and_wait, cuMemcpy, address, address, std::size_t) \
  X(allocate_managed, cuMemAllocManaged, address*, std::size_t, unsigned) \
  X(allocate_from_pool, cuMemAllocAsync, address*, std::size_t, stream) \
  X(allocate_host, cuMemHostAlloc, void**, std::size_t, unsigned) \
  X(free_host, cuMemFreeHost, void*)
// clang-format on

}  // namespace rdmio::detail::cuda
