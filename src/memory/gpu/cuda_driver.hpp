#pragma once

#include <rdmio/error.hpp>

#include <array>
#include <cstddef>
#include <optional>

// The part of NVIDIA's driver interface that the library uses, so that building needs no CUDA.
// scripts/check-cuda compares it with cuda.h.

namespace rdmio::detail::cuda {

using device = int;
using address = unsigned long long;
using allocation = unsigned long long;
using context = struct opaque_context*;
using stream = struct opaque_stream*;
using event = struct opaque_event*;

enum class status {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  deinitialized = 4,
  stub_library = 34,
  no_device = 100,
  invalid_device = 101,
  invalid_context = 201,
  invalid_handle = 400,
  not_found = 500,
  not_ready = 600,
  not_supported = 801,
};

enum class device_attribute {
  rdma_supported = 116,
  rdma_flush_options = 117,
  rdma_writes_ordering = 118,
  dma_buf_supported = 124,
};

enum class pointer_attribute {
  owning_context = 1,
  memory_type = 2,
  sync_memops = 6,
  is_managed = 8,
  device_ordinal = 9,
  range_start = 11,
  range_size = 12,
};

enum class memory_type { host = 1, gpu = 2 };
enum class capture_mode { global = 0, relaxed = 2 };
enum class capture_status { none = 0, active = 1 };
enum class flush_target { current_context = 0 };
enum class write_scope { owner = 100 };
enum class range_handle_type { dma_buf = 1 };
enum class handle_type { none = 0, posix_descriptor = 1 };
enum class allocation_type { pinned = 1 };
enum class location_type { gpu = 1 };
enum class protection { none = 0, read = 1, read_write = 3 };
enum class source_order { of_stream = 1 };

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned host_register_portable = 1;
inline constexpr int flush_option_host = 1;

struct location {
  location_type type{};
  int id = 0;
};

struct allocation_properties {
  allocation_type type{};
  handle_type handle_types{};
  location where{};
  void* win32_metadata = nullptr;
  unsigned char compression = 0;
  unsigned char rdma_capable = 0;
  unsigned short usage = 0;
  std::array<unsigned char, 4> reserved{};
};

struct access_rule {
  location who;
  protection rights;
};

struct copy_attributes {
  source_order order{};
  location source_hint{};
  location target_hint{};
  unsigned flags = 0;
};

// Our name, the exported symbol, and the parameters. A symbol's signature never changes.
// clang-format off
#define RDMIO_CUDA_FUNCTIONS(X) \
  X(init, cuInit, unsigned) \
  X(error_name, cuGetErrorName, status, const char**) \
  X(error_string, cuGetErrorString, status, const char**) \
  X(device_count, cuDeviceGetCount, int*) \
  X(device_get, cuDeviceGet, device*, int) \
  X(device_name, cuDeviceGetName, char*, int, device) \
  X(device_pci_address, cuDeviceGetPCIBusId, char*, int, device) \
  X(device_get_attribute, cuDeviceGetAttribute, int*, device_attribute, device) \
  X(primary_retain, cuDevicePrimaryCtxRetain, context*, device) \
  X(primary_release, cuDevicePrimaryCtxRelease_v2, device) \
  X(context_push, cuCtxPushCurrent_v2, context) \
  X(context_pop, cuCtxPopCurrent_v2, context*) \
  X(context_device, cuCtxGetDevice, device*) \
  X(context_synchronize, cuCtxSynchronize, void) \
  X(context_record, cuCtxRecordEvent, context, event) \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, capture_mode*) \
  X(stream_create, cuStreamCreate, stream*, unsigned) \
  X(stream_destroy, cuStreamDestroy_v2, stream) \
  X(stream_synchronize, cuStreamSynchronize, stream) \
  X(stream_context, cuStreamGetCtx, stream, context*) \
  X(stream_is_capturing, cuStreamIsCapturing, stream, capture_status*) \
  X(event_create, cuEventCreate, event*, unsigned) \
  X(event_destroy, cuEventDestroy_v2, event) \
  X(event_record, cuEventRecord, event, stream) \
  X(event_query, cuEventQuery, event) \
  X(copy, cuMemcpyAsync, address, address, std::size_t, stream) \
  X(copy_batch_12, cuMemcpyBatchAsync, address*, address*, std::size_t*, std::size_t, \
    copy_attributes*, std::size_t*, std::size_t, std::size_t*, stream) \
  X(copy_batch_13, cuMemcpyBatchAsync_v2, address*, address*, std::size_t*, std::size_t, \
    copy_attributes*, std::size_t*, std::size_t, stream) \
  X(fill, cuMemsetD8Async, address, unsigned char, std::size_t, stream) \
  X(pointer_attributes, cuPointerGetAttributes, unsigned, pointer_attribute*, void**, address) \
  X(pointer_set_attribute, cuPointerSetAttribute, const void*, pointer_attribute, address) \
  X(address_range, cuMemGetAddressRange_v2, address*, std::size_t*, address) \
  X(host_register, cuMemHostRegister_v2, void*, std::size_t, unsigned) \
  X(host_unregister, cuMemHostUnregister, void*) \
  X(flush_rdma_writes, cuFlushGPUDirectRDMAWrites, flush_target, write_scope) \
  X(export_range, cuMemGetHandleForAddressRange, void*, address, std::size_t, range_handle_type, \
    unsigned long long) \
  X(allocate, cuMemAlloc_v2, address*, std::size_t) \
  X(free, cuMemFree_v2, address) \
  X(create, cuMemCreate, allocation*, std::size_t, const allocation_properties*, \
    unsigned long long) \
  X(release, cuMemRelease, allocation) \
  X(export_handle, cuMemExportToShareableHandle, void*, allocation, handle_type, \
    unsigned long long) \
  X(import_handle, cuMemImportFromShareableHandle, allocation*, void*, handle_type) \
  X(reserve, cuMemAddressReserve, address*, std::size_t, std::size_t, address, unsigned long long) \
  X(unreserve, cuMemAddressFree, address, std::size_t) \
  X(map, cuMemMap, address, std::size_t, std::size_t, allocation, unsigned long long) \
  X(unmap, cuMemUnmap, address, std::size_t) \
  X(set_access, cuMemSetAccess, address, std::size_t, const access_rule*, std::size_t)
// clang-format on

/// What a call returned, and the symbol that was called.
struct answer {
  status code = status::success;
  const char* symbol = "";

  explicit operator bool() const noexcept { return code == status::success; }
};

template <class Signature>
struct entry;

/// One of the driver's functions. If the driver is too old to have it, it is `not_supported`.
template <class... Parameters>
struct entry<status(Parameters...)> {
  answer operator()(Parameters... arguments) const noexcept {
    if (function == nullptr) return {status::not_supported, symbol};
    return {reinterpret_cast<status (*)(Parameters...)>(function)(arguments...), symbol};
  }

  const char* symbol;
  void* function;
};

struct driver {
  /// Null unless the process has loaded it. It may not have been initialised.
  static const driver* if_loaded() noexcept;
  /// Loads and initialises it.
  static result<const driver*> load() noexcept;

  error explain(answer failed, std::optional<int> gpu_number) const noexcept;

#define RDMIO_CUDA_ENTRY(name, symbol, ...) entry<status(__VA_ARGS__)> name;
  RDMIO_CUDA_FUNCTIONS(RDMIO_CUDA_ENTRY)
};

inline address address_of(const void* pointer) noexcept {
  return reinterpret_cast<address>(pointer);
}

}  // namespace rdmio::detail::cuda
