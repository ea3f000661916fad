#ifndef RDMIO_H
#define RDMIO_H

/* The transfer engine for C99, and for languages that call C. <rdmio/engine.hpp> has the rules of
 * each call. Link it with `rdmio::c`, or with pkg-config's `rdmio-c`.
 *
 * Later versions of librdmio_c.so.1 only add to this file. Any thread may use any handle. Each
 * handle is freed once, in any order, and freeing NULL does nothing.
 *
 * A function that returns `int` gives RDMIO_OK or an error code, unless it says otherwise. After an
 * error its handle is NULL. */

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers of `rdmio::errc`. */
enum {
  RDMIO_OK = 0,
  RDMIO_END_OF_STREAM = 1,
  RDMIO_TIMED_OUT = 2,
  RDMIO_CANCELLED = 3,
  RDMIO_CLOSED = 4,
  RDMIO_PEER_CLOSED = 5,
  RDMIO_PEER_LOST = 6,
  RDMIO_REJECTED = 7,
  RDMIO_REFUSED = 8,
  RDMIO_UNREACHABLE = 9,
  RDMIO_ADDRESS_IN_USE = 10,
  RDMIO_NO_DEVICE = 11,
  RDMIO_WOULD_BLOCK = 12,
  RDMIO_TOO_LARGE = 13,
  RDMIO_INVALID_ARGUMENT = 14,
  RDMIO_UNSUPPORTED = 15,
  RDMIO_ACCESS_DENIED = 16,
  RDMIO_NO_RESOURCES = 17,
  RDMIO_PROTOCOL = 18,
  RDMIO_IO_ERROR = 19
};

enum { RDMIO_READ = 1, RDMIO_WRITE = 2 };
enum { RDMIO_REVOKED = 1, RDMIO_EXPIRED = 2 };
enum { RDMIO_LOG_INFO = 0, RDMIO_LOG_WARNING = 1 };
enum { RDMIO_REGION_READ_ONLY = 1 };
enum { RDMIO_TOKEN_SIZE = 32 };
enum { RDMIO_FOREVER = -1 };
enum { RDMIO_HOST = -1 };

/* Regions and messages may lie on a CUDA GPU. A lease, read, write or send of those waits for all
 * the work that the GPU has been given so far, though the call itself does not. Its `_after` form
 * waits only for that of `stream`: a `cudaStream_t` or `CUstream`, NULL for the default stream, or
 * this for no work at all. */
#define RDMIO_NO_STREAM ((void*)(intptr_t)-1)

typedef struct rdmio_engine rdmio_engine;
typedef struct rdmio_listener rdmio_listener;
typedef struct rdmio_peer rdmio_peer;
typedef struct rdmio_pool rdmio_pool;
typedef struct rdmio_lease rdmio_lease;
typedef struct rdmio_operation rdmio_operation;
typedef struct rdmio_queue rdmio_queue;

typedef struct rdmio_region {
  void* data;
  size_t size;
  uint64_t flags; /* 0, or RDMIO_REGION_READ_ONLY */
} rdmio_region;

/* It is called on the engine's threads, and must not block. */
typedef void rdmio_log_function(void* context, int level, const char* text);

/* Such as "0.2.0". */
const char* rdmio_version(void);
/* The standard sentence for a code. */
const char* rdmio_strerror(int code);
/* The cause of this thread's last error. It lasts until the next. */
const char* rdmio_last_error(void);

/* 0 `threads` picks the default, and `log` may be NULL. */
int rdmio_engine_create(unsigned threads, rdmio_log_function* log, void* context,
                        rdmio_engine** engine);
int rdmio_engine_counter(rdmio_engine* engine, const char* name, uint64_t* value);
/* Closes it, and returns once every operation has completed. */
void rdmio_engine_free(rdmio_engine* engine);

/* Options go in the URL, as in "auto://host:7471?peer_timeout=2s". */
int rdmio_listen(rdmio_engine* engine, const char* url, rdmio_listener** listener);
/* It lasts as long as the handle. */
const char* rdmio_listener_address(const rdmio_listener* listener);
/* Closes it. Peers that have connected are still served. */
void rdmio_listener_free(rdmio_listener* listener);

/* The memory must stay until the pool or the engine has been freed. It is all the host's, or all on
 * one GPU. */
int rdmio_register(rdmio_engine* engine, const rdmio_region* regions, size_t count,
                   size_t block_bytes, rdmio_pool** pool);
/* The number of its GPU, or RDMIO_HOST. */
int rdmio_pool_gpu(const rdmio_pool* pool);
/* Revokes its leases, fails its transfers, and returns once nothing touches its memory. */
void rdmio_pool_free(rdmio_pool* pool);

/* `right` is RDMIO_READ or RDMIO_WRITE. */
int rdmio_pool_lease(rdmio_pool* pool, const int64_t* blocks, size_t count, int right,
                     int64_t ttl_ms, rdmio_lease** lease);
int rdmio_pool_lease_after(rdmio_pool* pool, const int64_t* blocks, size_t count, int right,
                           int64_t ttl_ms, void* stream, rdmio_lease** lease);
/* RDMIO_TOKEN_SIZE bytes, which last as long as the handle. */
const unsigned char* rdmio_lease_token(const rdmio_lease* lease);
int rdmio_lease_renew(rdmio_lease* lease, int64_t ttl_ms);
/* The lease goes on until it expires. */
void rdmio_lease_free(rdmio_lease* lease);

/* These last as long as the handle. The transport is "shm", "rdma" or "tcp". The identity is the
 * name in the certificate that the peer has proved, or "". */
const char* rdmio_peer_address(const rdmio_peer* peer);
const char* rdmio_peer_identity(const rdmio_peer* peer);
const char* rdmio_peer_transport(const rdmio_peer* peer);
/* One that was dialled is closed once its operations have completed. */
void rdmio_peer_free(rdmio_peer* peer);

/* Each of these starts an operation, and fails only for a NULL argument or a lack of memory. Every
 * other error comes from `rdmio_wait`. Lists, tokens and messages are copied. But a message on a
 * GPU, or with a stream, must stay until its operation has completed. */
int rdmio_connect(rdmio_engine* engine, const char* url, rdmio_operation** operation);
int rdmio_accept(rdmio_listener* listener, rdmio_operation** operation);
int rdmio_read(rdmio_peer* peer, rdmio_pool* into, const int64_t* blocks, size_t count,
               const void* token, size_t token_size, rdmio_operation** operation);
int rdmio_write(rdmio_peer* peer, rdmio_pool* from, const int64_t* blocks, size_t count,
                const void* token, size_t token_size, rdmio_operation** operation);
int rdmio_send(rdmio_peer* peer, const void* data, size_t size, rdmio_operation** operation);
int rdmio_read_after(rdmio_peer* peer, rdmio_pool* into, const int64_t* blocks, size_t count,
                     const void* token, size_t token_size, void* stream,
                     rdmio_operation** operation);
int rdmio_write_after(rdmio_peer* peer, rdmio_pool* from, const int64_t* blocks, size_t count,
                      const void* token, size_t token_size, void* stream,
                      rdmio_operation** operation);
int rdmio_send_after(rdmio_peer* peer, const void* data, size_t size, void* stream,
                     rdmio_operation** operation);
int rdmio_receive(rdmio_peer* peer, rdmio_operation** operation);
int rdmio_peer_close(rdmio_peer* peer, rdmio_operation** operation);
int rdmio_lease_revoke(rdmio_lease* lease, rdmio_operation** operation);
int rdmio_lease_ended(rdmio_lease* lease, rdmio_operation** operation);
int rdmio_lease_finished(rdmio_lease* lease, uint64_t transfers, rdmio_operation** operation);

/* Returns the operation's result. After `timeout_ms`, unless that is negative, it cancels the
 * operation and still waits for it. So the blocks are yours when this returns. */
int rdmio_wait(rdmio_operation* operation, int64_t timeout_ms);
/* 1 if it has completed, else 0. */
int rdmio_done(const rdmio_operation* operation);
void rdmio_cancel(rdmio_operation* operation);
/* The work goes on. Only a receive or an accept is withdrawn, and loses nothing that has not been
 * waited for. */
void rdmio_operation_free(rdmio_operation* operation);

/* What an operation yields. These fail with RDMIO_WOULD_BLOCK until it has completed. */
/* Of `rdmio_connect` or `rdmio_accept`: a new handle. */
int rdmio_result_peer(rdmio_operation* operation, rdmio_peer** peer);
/* Of `rdmio_receive`: bytes that last as long as the operation's handle. */
int rdmio_result_message(rdmio_operation* operation, const void** data, size_t* size);
/* Of `rdmio_lease_ended`: RDMIO_REVOKED or RDMIO_EXPIRED. */
int rdmio_result_lease_end(rdmio_operation* operation, int* why);

/* A queue tells an event loop which operations have completed. */
int rdmio_queue_create(rdmio_queue** queue);
/* A descriptor that is readable while a tag waits, or -1 for NULL. Poll it, but do not read it. */
int rdmio_queue_fd(const rdmio_queue* queue);
/* `tag` is queued once the operation has completed. */
int rdmio_queue_watch(rdmio_queue* queue, rdmio_operation* operation, uint64_t tag);
/* Takes the oldest tag, or fails with RDMIO_WOULD_BLOCK. */
int rdmio_queue_pop(rdmio_queue* queue, uint64_t* tag);
void rdmio_queue_free(rdmio_queue* queue);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
