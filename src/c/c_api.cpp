#include <rdmio/rdmio.h>

#include <rdmio/engine.hpp>

#include <variant>

struct rdmio_engine {
  rdmio::engine inner;
};
struct rdmio_listener {
  rdmio::engine_listener inner;
};
struct rdmio_peer {
  rdmio::engine_peer inner;
};
struct rdmio_pool {
  rdmio::engine_pool inner;
};
struct rdmio_lease {
  rdmio::engine_lease inner;
};
struct rdmio_queue {
  rdmio::engine_queue inner;
};
struct rdmio_operation {
  const rdmio::engine_operation<>& any() const {
    return *std::visit([](const rdmio::engine_operation<>& each) { return &each; }, inner);
  }

  std::variant<rdmio::engine_operation<>, rdmio::engine_operation<rdmio::engine_peer>,
               rdmio::engine_operation<rdmio::engine_message>,
               rdmio::engine_operation<rdmio::lease_end>>
      inner;
};

namespace {

using rdmio::errc;
using rdmio::error;
using rdmio::result;

static_assert(RDMIO_END_OF_STREAM == int(errc::end_of_stream) &&
              RDMIO_IO_ERROR == int(errc::io_error));
static_assert(RDMIO_READ == int(rdmio::rights::read) && RDMIO_WRITE == int(rdmio::rights::write));
static_assert(RDMIO_EXPIRED == int(rdmio::lease_end::expired));
static_assert(RDMIO_LOG_WARNING == int(rdmio::log_level::warning));
static_assert(RDMIO_TOKEN_SIZE == sizeof(rdmio::lease_token));

/// It holds the error, whose `what` needs no memory.
thread_local std::optional<std::bad_expected_access<error>> last_error;

int report(const error& failure) noexcept {
  last_error.emplace(failure);
  return static_cast<int>(failure.kind());
}

[[noreturn]] void refuse(const error& why) { throw std::bad_expected_access<error>(why); }

/// Runs `work`, and turns what it throws into a code.
template <class Work>
int guarded(Work work) noexcept try {
  work();
  return RDMIO_OK;
} catch (const std::bad_expected_access<error>& thrown) {
  return report(thrown.error());
} catch (const std::logic_error& thrown) {
  return report({errc::invalid_argument, thrown.what()});
} catch (const std::exception& thrown) {
  return report({errc::no_resources, thrown.what()});
}

template <class T>
T* needed(T* pointer) {
  if (pointer == nullptr) refuse({errc::invalid_argument, "an argument is NULL"});
  return pointer;
}

template <class T>
std::span<const T> array_at(const T* first, std::size_t count) {
  return {count == 0 ? first : needed(first), count};
}

std::span<const std::byte> bytes_at(const void* data, std::size_t size) {
  return array_at(static_cast<const std::byte*>(data), size);
}

template <class Handle, class Make>
int make_handle(Handle** out, Make make) noexcept {
  return guarded([&] {
    *needed(out) = nullptr;
    // The handle's memory comes first, so that nothing starts that nobody could wait for.
    *out = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new): it is guarded
  });
}

template <class T>
T result_of(rdmio_operation* operation) {
  const auto* const typed = std::get_if<rdmio::engine_operation<T>>(&needed(operation)->inner);
  if (typed == nullptr) refuse({errc::invalid_argument, "the operation yields something else"});
  if (!typed->done()) refuse({errc::would_block, "the operation has not completed"});
  return typed->wait().value();
}

rdmio::gpu_stream stream_of(void* stream) noexcept {
  return stream == RDMIO_NO_STREAM ? rdmio::gpu_stream::none() : rdmio::gpu_stream(stream);
}

int grant(rdmio_pool* pool, const int64_t* blocks, size_t count, int right, int64_t ttl_ms,
          rdmio::gpu_stream after, rdmio_lease** lease) noexcept {
  const auto allowed =
      right == RDMIO_READ || right == RDMIO_WRITE ? rdmio::rights(right) : rdmio::rights::none;
  return make_handle(lease, [&] {
    const std::chrono::milliseconds ttl(ttl_ms);
    return needed(pool)->inner.lease(array_at(blocks, count), allowed, ttl, after).value();
  });
}

}  // namespace

const char* rdmio_version(void) { return RDMIO_VERSION; }

const char* rdmio_strerror(int code) {
  if (code == RDMIO_OK) return "success";
  if (code < 0 || code > RDMIO_IO_ERROR) return "unknown error code";
  // The standard sentences are constants.
  return std::bad_expected_access<error>(static_cast<errc>(code)).what();
}

const char* rdmio_last_error(void) { return last_error ? last_error->what() : ""; }

int rdmio_engine_create(unsigned threads, rdmio_log_function* log, void* context,
                        rdmio_engine** engine) {
  return make_handle(engine, [&] {
    rdmio::engine_options options;
    if (threads > 0) options.threads = threads;
    if (log != nullptr) {
      options.loop.log = [log, context](const rdmio::log_record& record) {
        log(context, static_cast<int>(record.level), std::string(record.text).c_str());
      };
    }
    return rdmio::engine(options);
  });
}

int rdmio_engine_counter(rdmio_engine* engine, const char* name, uint64_t* value) {
  return guarded([&] {
    const auto all = needed(engine)->inner.counters().value();
    const auto found = all.find(needed(name));
    if (found == all.end())
      refuse({errc::invalid_argument, std::string("there is no counter ") + name});
    *needed(value) = found->second;
  });
}

void rdmio_engine_free(rdmio_engine* engine) { delete engine; }

int rdmio_listen(rdmio_engine* engine, const char* url, rdmio_listener** listener) {
  return make_handle(listener, [&] { return needed(engine)->inner.listen(needed(url)).value(); });
}

const char* rdmio_listener_address(const rdmio_listener* listener) {
  return listener != nullptr ? listener->inner.address().c_str() : "";
}

void rdmio_listener_free(rdmio_listener* listener) {
  if (listener != nullptr) guarded([&] { listener->inner.close(); });
  delete listener;
}

int rdmio_register(rdmio_engine* engine, const rdmio_region* regions, size_t count,
                   size_t block_bytes, rdmio_pool** pool) {
  return make_handle(pool, [&] {
    std::vector<rdmio::pool_region> all;
    for (const rdmio_region& each : array_at(regions, count)) {
      if (each.flags > RDMIO_REGION_READ_ONLY)
        refuse({errc::unsupported, "a region has flags that this version does not know"});
      all.emplace_back(bytes_at(each.data, each.size)).writable = each.flags == 0;
    }
    return needed(engine)->inner.register_pool(all, block_bytes).wait().value();
  });
}

int rdmio_pool_gpu(const rdmio_pool* pool) {
  return pool != nullptr ? pool->inner.gpu().value_or(RDMIO_HOST) : RDMIO_HOST;
}

void rdmio_pool_free(rdmio_pool* pool) { delete pool; }

int rdmio_pool_lease(rdmio_pool* pool, const int64_t* blocks, size_t count, int right,
                     int64_t ttl_ms, rdmio_lease** lease) {
  return grant(pool, blocks, count, right, ttl_ms, {}, lease);
}

int rdmio_pool_lease_after(rdmio_pool* pool, const int64_t* blocks, size_t count, int right,
                           int64_t ttl_ms, void* stream, rdmio_lease** lease) {
  return grant(pool, blocks, count, right, ttl_ms, stream_of(stream), lease);
}

const unsigned char* rdmio_lease_token(const rdmio_lease* lease) {
  if (lease == nullptr) return nullptr;
  return reinterpret_cast<const unsigned char*>(lease->inner.token().data());
}

int rdmio_lease_renew(rdmio_lease* lease, int64_t ttl_ms) {
  return guarded([&] { needed(lease)->inner.renew(std::chrono::milliseconds(ttl_ms)).value(); });
}

void rdmio_lease_free(rdmio_lease* lease) { delete lease; }

const char* rdmio_peer_address(const rdmio_peer* peer) {
  return peer != nullptr ? peer->inner.address().c_str() : "";
}

const char* rdmio_peer_identity(const rdmio_peer* peer) {
  return peer != nullptr ? peer->inner.identity().c_str() : "";
}

const char* rdmio_peer_transport(const rdmio_peer* peer) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals
  return peer != nullptr ? peer->inner.transport().name().data() : "";
}

void rdmio_peer_free(rdmio_peer* peer) { delete peer; }

int rdmio_connect(rdmio_engine* engine, const char* url, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(engine)->inner.connect(needed(url)); });
}

int rdmio_accept(rdmio_listener* listener, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(listener)->inner.accept(); });
}

int rdmio_read(rdmio_peer* peer, rdmio_pool* into, const int64_t* blocks, size_t count,
               const void* token, size_t token_size, rdmio_operation** operation) {
  return make_handle(operation, [&] {
    return needed(peer)->inner.read(needed(into)->inner, array_at(blocks, count),
                                    bytes_at(token, token_size));
  });
}

int rdmio_write(rdmio_peer* peer, rdmio_pool* from, const int64_t* blocks, size_t count,
                const void* token, size_t token_size, rdmio_operation** operation) {
  return make_handle(operation, [&] {
    return needed(peer)->inner.write(needed(from)->inner, array_at(blocks, count),
                                     bytes_at(token, token_size));
  });
}

int rdmio_send(rdmio_peer* peer, const void* data, size_t size, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(peer)->inner.send(bytes_at(data, size)); });
}

int rdmio_read_after(rdmio_peer* peer, rdmio_pool* into, const int64_t* blocks, size_t count,
                     const void* token, size_t token_size, void* stream,
                     rdmio_operation** operation) {
  return make_handle(operation, [&] {
    return needed(peer)->inner.read(needed(into)->inner, array_at(blocks, count),
                                    bytes_at(token, token_size), stream_of(stream));
  });
}

int rdmio_write_after(rdmio_peer* peer, rdmio_pool* from, const int64_t* blocks, size_t count,
                      const void* token, size_t token_size, void* stream,
                      rdmio_operation** operation) {
  return make_handle(operation, [&] {
    return needed(peer)->inner.write(needed(from)->inner, array_at(blocks, count),
                                     bytes_at(token, token_size), stream_of(stream));
  });
}

int rdmio_send_after(rdmio_peer* peer, const void* data, size_t size, void* stream,
                     rdmio_operation** operation) {
  return make_handle(
      operation, [&] { return needed(peer)->inner.send(bytes_at(data, size), stream_of(stream)); });
}

int rdmio_receive(rdmio_peer* peer, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(peer)->inner.receive(); });
}

int rdmio_peer_close(rdmio_peer* peer, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(peer)->inner.close(); });
}

int rdmio_lease_revoke(rdmio_lease* lease, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(lease)->inner.revoke(); });
}

int rdmio_lease_ended(rdmio_lease* lease, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(lease)->inner.ended(); });
}

int rdmio_lease_finished(rdmio_lease* lease, uint64_t transfers, rdmio_operation** operation) {
  return make_handle(operation, [&] { return needed(lease)->inner.finished(transfers); });
}

int rdmio_wait(rdmio_operation* operation, int64_t timeout_ms) {
  const std::chrono::milliseconds timeout(timeout_ms < 0 ? INT64_MAX : timeout_ms);
  return guarded([&] { needed(operation)->any().wait(timeout).value(); });
}

int rdmio_done(const rdmio_operation* operation) {
  return operation != nullptr && operation->any().done() ? 1 : 0;
}

void rdmio_cancel(rdmio_operation* operation) {
  if (operation != nullptr) operation->any().cancel();
}

void rdmio_operation_free(rdmio_operation* operation) { delete operation; }

int rdmio_result_peer(rdmio_operation* operation, rdmio_peer** peer) {
  return make_handle(peer, [&] { return result_of<rdmio::engine_peer>(operation); });
}

int rdmio_result_message(rdmio_operation* operation, const void** data, size_t* size) {
  return guarded([&] {
    // The operation has a copy, which shares the bytes.
    const auto bytes = result_of<rdmio::engine_message>(operation).bytes();
    *needed(data) = bytes.data();
    *needed(size) = bytes.size();
  });
}

int rdmio_result_lease_end(rdmio_operation* operation, int* why) {
  return guarded([&] { *needed(why) = static_cast<int>(result_of<rdmio::lease_end>(operation)); });
}

int rdmio_queue_create(rdmio_queue** queue) {
  return make_handle(queue, [] { return rdmio::engine_queue(); });
}

int rdmio_queue_fd(const rdmio_queue* queue) { return queue != nullptr ? queue->inner.fd() : -1; }

int rdmio_queue_watch(rdmio_queue* queue, rdmio_operation* operation, uint64_t tag) {
  return guarded([&] { needed(queue)->inner.watch(needed(operation)->any(), tag); });
}

int rdmio_queue_pop(rdmio_queue* queue, uint64_t* tag) {
  if (queue == nullptr || tag == nullptr) return report(errc::invalid_argument);
  const auto oldest = queue->inner.pop();
  if (!oldest) return report(errc::would_block);
  *tag = *oldest;
  return RDMIO_OK;
}

void rdmio_queue_free(rdmio_queue* queue) { delete queue; }
