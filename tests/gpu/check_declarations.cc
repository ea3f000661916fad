// Compares our declarations with NVIDIA's cuda.h. scripts/check-cuda compiles it twice: as programs
// see the header, and with __CUDA_API_VERSION_INTERNAL, under which it declares each exported
// symbol.
#include <cuda.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "gpu/fake_cuda/program_calls.hpp"

using namespace rdmio::detail::cuda;

#ifdef __CUDA_API_VERSION_INTERNAL

template <class Theirs>
struct our {
  using type = Theirs;
};
template <class T>
using ours = typename our<T>::type;
template <class T>
struct our<T*> {
  using type = ours<T>*;
};
template <class T>
struct our<const T> {
  using type = const ours<T>;
};
template <class... Parameters>
struct our<CUresult(Parameters...)> {
  using type = status(ours<Parameters>...);
};

#define SAME_TYPE(mine, theirs) \
  template <>                   \
  struct our<theirs> {          \
    using type = mine;          \
  };                            \
  static_assert(sizeof(mine) == sizeof(theirs) && alignof(mine) == alignof(theirs))
#define SAME_VALUE(mine, theirs) static_assert(static_cast<long>(mine) == static_cast<long>(theirs))
#define SAME_ENUM(mine, theirs) \
  SAME_VALUE(mine, theirs);     \
  static_assert(std::is_same_v<std::remove_const_t<decltype(mine)>, ours<decltype(theirs)>>)
#define SAME_FIELD(mine, my_field, theirs, their_field)                      \
  static_assert(offsetof(mine, my_field) == offsetof(theirs, their_field) && \
                sizeof(mine{}.my_field) == sizeof(theirs{}.their_field))

SAME_TYPE(context, CUcontext);
SAME_TYPE(stream, CUstream);
SAME_TYPE(event, CUevent);
SAME_TYPE(graph, CUgraph);
SAME_TYPE(status, CUresult);
SAME_TYPE(device_attribute, CUdevice_attribute);
SAME_TYPE(pointer_attribute, CUpointer_attribute);
SAME_TYPE(memory_type, CUmemorytype);
SAME_TYPE(capture_mode, CUstreamCaptureMode);
SAME_TYPE(capture_status, CUstreamCaptureStatus);
SAME_TYPE(flush_target, CUflushGPUDirectRDMAWritesTarget);
SAME_TYPE(write_scope, CUflushGPUDirectRDMAWritesScope);
SAME_TYPE(range_handle_type, CUmemRangeHandleType);
SAME_TYPE(handle_type, CUmemAllocationHandleType);
SAME_TYPE(allocation_type, CUmemAllocationType);
SAME_TYPE(location_type, CUmemLocationType);
SAME_TYPE(protection, CUmemAccess_flags);
SAME_TYPE(source_order, CUmemcpySrcAccessOrder);
SAME_TYPE(location, CUmemLocation);
SAME_TYPE(allocation_properties, CUmemAllocationProp);
SAME_TYPE(access_rule, CUmemAccessDesc);
SAME_TYPE(copy_attributes, CUmemcpyAttributes);

SAME_FIELD(location, type, CUmemLocation, type);
SAME_FIELD(location, id, CUmemLocation, id);
SAME_FIELD(allocation_properties, type, CUmemAllocationProp, type);
SAME_FIELD(allocation_properties, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(allocation_properties, where, CUmemAllocationProp, location);
SAME_FIELD(allocation_properties, win32_metadata, CUmemAllocationProp, win32HandleMetaData);
SAME_FIELD(allocation_properties, compression, CUmemAllocationProp, allocFlags.compressionType);
SAME_FIELD(allocation_properties, rdma_capable, CUmemAllocationProp,
           allocFlags.gpuDirectRDMACapable);
SAME_FIELD(allocation_properties, usage, CUmemAllocationProp, allocFlags.usage);
SAME_FIELD(allocation_properties, reserved, CUmemAllocationProp, allocFlags.reserved);
SAME_FIELD(access_rule, who, CUmemAccessDesc, location);
SAME_FIELD(access_rule, rights, CUmemAccessDesc, flags);
SAME_FIELD(copy_attributes, order, CUmemcpyAttributes, srcAccessOrder);
SAME_FIELD(copy_attributes, source_hint, CUmemcpyAttributes, srcLocHint);
SAME_FIELD(copy_attributes, target_hint, CUmemcpyAttributes, dstLocHint);
SAME_FIELD(copy_attributes, flags, CUmemcpyAttributes, flags);

SAME_ENUM(status::success, CUDA_SUCCESS);
SAME_ENUM(status::invalid_value, CUDA_ERROR_INVALID_VALUE);
SAME_ENUM(status::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_ENUM(status::not_initialized, CUDA_ERROR_NOT_INITIALIZED);
SAME_ENUM(status::deinitialized, CUDA_ERROR_DEINITIALIZED);
SAME_ENUM(status::stub_library, CUDA_ERROR_STUB_LIBRARY);
SAME_ENUM(status::no_device, CUDA_ERROR_NO_DEVICE);
SAME_ENUM(status::invalid_device, CUDA_ERROR_INVALID_DEVICE);
SAME_ENUM(status::invalid_context, CUDA_ERROR_INVALID_CONTEXT);
SAME_ENUM(status::invalid_handle, CUDA_ERROR_INVALID_HANDLE);
SAME_ENUM(status::not_found, CUDA_ERROR_NOT_FOUND);
SAME_ENUM(status::not_ready, CUDA_ERROR_NOT_READY);
SAME_ENUM(status::not_supported, CUDA_ERROR_NOT_SUPPORTED);
SAME_ENUM(device_unavailable, CUDA_ERROR_DEVICE_UNAVAILABLE);
SAME_ENUM(already_registered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
SAME_ENUM(not_registered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
SAME_ENUM(illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME_ENUM(capture_unsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
SAME_ENUM(capture_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
SAME_ENUM(unknown_error, CUDA_ERROR_UNKNOWN);
SAME_ENUM(device_attribute::rdma_supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
SAME_ENUM(device_attribute::rdma_flush_options,
          CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
SAME_ENUM(device_attribute::rdma_writes_ordering,
          CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
SAME_ENUM(device_attribute::dma_buf_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
SAME_ENUM(pointer_attribute::owning_context, CU_POINTER_ATTRIBUTE_CONTEXT);
SAME_ENUM(pointer_attribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME_ENUM(pointer_attribute::sync_memops, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
SAME_ENUM(pointer_attribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME_ENUM(pointer_attribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME_ENUM(pointer_attribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME_ENUM(pointer_attribute::range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME_ENUM(memory_type::host, CU_MEMORYTYPE_HOST);
SAME_ENUM(memory_type::gpu, CU_MEMORYTYPE_DEVICE);
SAME_ENUM(capture_mode::global, CU_STREAM_CAPTURE_MODE_GLOBAL);
SAME_ENUM(capture_mode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_ENUM(capture_status::none, CU_STREAM_CAPTURE_STATUS_NONE);
SAME_ENUM(capture_status::active, CU_STREAM_CAPTURE_STATUS_ACTIVE);
SAME_ENUM(flush_target::current_context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
SAME_ENUM(write_scope::owner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
SAME_ENUM(range_handle_type::dma_buf, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
SAME_ENUM(handle_type::none, CU_MEM_HANDLE_TYPE_NONE);
SAME_ENUM(handle_type::posix_descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME_ENUM(allocation_type::pinned, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_ENUM(location_type::gpu, CU_MEM_LOCATION_TYPE_DEVICE);
SAME_ENUM(protection::none, CU_MEM_ACCESS_FLAGS_PROT_NONE);
SAME_ENUM(protection::read, CU_MEM_ACCESS_FLAGS_PROT_READ);
SAME_ENUM(protection::read_write, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME_ENUM(source_order::of_stream, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
SAME_VALUE(write_scope::owner, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
SAME_VALUE(stream_non_blocking, CU_STREAM_NON_BLOCKING);
SAME_VALUE(event_disable_timing, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(host_register_portable, CU_MEMHOSTREGISTER_PORTABLE);
SAME_VALUE(flush_option_host, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
SAME_VALUE(attach_global, CU_MEM_ATTACH_GLOBAL);

#if CUDA_VERSION < 13000
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr*, CUdeviceptr*, size_t*, size_t, CUmemcpyAttributes*,
                               size_t*, size_t, CUstream);
#endif

#define CHECK(name, symbol, ...) \
  static_assert(std::is_same_v<ours<decltype(symbol)>, status(__VA_ARGS__)>, #symbol);

#else

#define EXPANDED(text) std::string_view(#text)
#define SPELLING(macro) EXPANDED(macro)
static_assert(SPELLING(CU_STREAM_LEGACY) == "((CUstream)0x1)" && legacy_stream == 1);
static_assert(SPELLING(CU_STREAM_PER_THREAD) == "((CUstream)0x2)" && per_thread_stream == 2);

// A name that the header redirects to a later version is an obsolete symbol. Batches use both.
#define CHECK(name, symbol, ...) \
  static_assert(EXPANDED(symbol) == #symbol || EXPANDED(name) == "copy_batch_12", #symbol);

#endif

RDMIO_CUDA_FUNCTIONS(CHECK)
RDMIO_CUDA_PROGRAM_FUNCTIONS(CHECK)
