#pragma once

// Controls the fake libcuda.so.1. Any thread may call these. They need no context, and are not
// counted as driver calls. A driver function is named without its version, as in "cuMemAlloc".

// NOLINTBEGIN(modernize-deprecated-headers,modernize-redundant-void-arg): this is C
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Takes "name=value,name=value", as does the environment variable RDMIO_FAKE_CUDA.
///
///   gpus=2         how many, up to 8; with 0, cuInit fails
///   version=13000  entry points that are newer answer "not supported"
///   delay=40       a copy starts up to this many microseconds late
///   seed=1         of the delays and the shuffling
///   fail=cuX:n     as `fake_cuda_fail`; ":code" may follow
///
/// These are for every GPU, or for one, as in "1.memory=0":
///
///   memory=4294967296  in bytes
///   ordering=0         of a card's writes: 0 for none, 100 for the GPU's own kernels
///   flush=1, rdma=1, dma_buf=1, vmm=1   what it supports
///   pci=0000:3B:00.0   which is GPU 0's
///
/// A real GPU's ordering, flush and address never change. So with others a GPU has another primary
/// context, and they hold only for memory that is allocated afterwards.
void fake_cuda_set(const char* settings);
/// Releases and finishes all work. Then it restores the first settings, and forgets failures,
/// crashes and counts of calls. Memory stays.
void fake_cuda_reset(void);

/// These four act at once. The first initialises the driver, and is null if the GPU is full.
void* fake_cuda_allocate(int gpu, size_t size);
void fake_cuda_free(void* memory);
void fake_cuda_peek(void* host, const void* memory, size_t size);
void fake_cuda_poke(void* memory, const void* host, size_t size);

/// A stream in the GPU's primary context. It lasts.
void* fake_cuda_stream(int gpu, int non_blocking);
/// Kernels, which start `delay` microseconds from now. If that is negative, they wait for
/// `fake_cuda_release_kernels`. The streams 0, 1 and 2 are those of the memory's context.
void fake_cuda_launch_fill(void* stream, void* memory, int byte, size_t size, long delay);
void fake_cuda_launch_read(void* stream, void* host, const void* memory, size_t size, long delay);
void fake_cuda_release_kernels(void);
/// While it is on, no asynchronous copy moves a byte.
void fake_cuda_hold_copies(int on);
/// Waits until every stream is empty.
void fake_cuda_finish(void);

/// Fails the `nth` call from now, or every call if that is 0, with the CUresult `code`, or else
/// with CUDA_ERROR_UNKNOWN. "*" stands for any function. A call that frees or waits still does so.
void fake_cuda_fail(const char* function, long nth, int code);
void fake_cuda_stop_failing(void);
/// As after a kernel's crash: the GPU's work is dropped, and calls in its contexts fail.
void fake_cuda_crash(int gpu);

/// "*" stands for any function.
long fake_cuda_calls(const char* function);
/// Copies that have been started and have not finished, counting each of a batch.
long fake_cuda_running_copies(void);
size_t fake_cuda_used_bytes(int gpu);
size_t fake_cuda_locked_bytes(void);
/// Events, streams, allocations, handles, reservations and locked ranges.
long fake_cuda_live_objects(void);
/// The last call that may block which the thread with this id has made, or null. 0 is this thread.
const char* fake_cuda_blocking_call(int thread_id);
/// Whether this thread is inside the fake, for tests that fail the library's allocations.
int fake_cuda_is_inside(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-deprecated-headers,modernize-redundant-void-arg)
