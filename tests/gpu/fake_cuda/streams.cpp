// The driver's calls for streams, events and copies.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

template <class Body>
status on_stream(const char* symbol, unsigned traits, stream handle, Body body, long since = 0) {
  return enter(
      symbol, traits | needs_context,
      [&](driver_call& call) { return body(call, stream_of(call.m, handle, *call.current)); },
      since);
}

event_state& event_of(machine& m, event handle) {
  const auto found = m.events.find(reinterpret_cast<std::uintptr_t>(handle));
  if (found == m.events.end()) misuse("not an event");
  return found->second;
}

status mark(machine& m, event handle, const work_scope& scope) {
  event_state& marked = event_of(m, handle);
  if (marked.scope.owner != scope.owner) return status::invalid_handle;
  marked = {scope, m.last_serial};
  return status::success;
}

/// What waits for a whole context cannot be captured, in any mode.
bool spoils_captures_in(machine& m, const context_state* owner) {
  bool spoilt = false;
  for (auto& [id, each] : m.streams) {
    if (each.capture && each.scope.owner == owner) spoilt = each.capture_spoilt = true;
  }
  return spoilt;
}

/// A wait that a crash has ended reports it.
status wait_in(driver_call& call, const work_scope& scope) {
  const int gpu = scope.owner->gpu;
  wait_for(call, scope);
  return call.m.now.of_gpu[gpu].crashed ? illegal_address : status::success;
}

bool is_mapped(address at) {
  return ::msync(reinterpret_cast<void*>(at - at % ::getpagesize()), 1, MS_ASYNC) == 0;
}

movement plan_copy(driver_call& call, const stream_state& on, address to, address from,
                   std::size_t size) {
  for (const address end : {to, from}) {
    if (range_holding(call.m, end) != nullptr || locked_holding(call.m, end) != nullptr) continue;
    if (!is_mapped(end)) misuse("a copy outside any allocation");
    call.note_blocking();  // The real driver may copy pageable memory before it returns.
  }
  const int gpu = on.scope.owner->gpu;
  return {storage_for(call.m, to, size, protection::read_write, gpu),
          storage_for(call.m, from, size, protection::read, gpu), size};
}

status start_batch(driver_call& call, stream_state& on, const address* to, const address* from,
                   const std::size_t* sizes, std::size_t count, const copy_attributes* attributes,
                   const std::size_t* firsts, std::size_t attribute_count) {
  if (on.scope.type == work_scope::kind::legacy || count == 0 || attribute_count == 0 ||
      attribute_count > count || firsts[0] != 0 || attributes[0].order != source_order::of_stream ||
      std::find(sizes, sizes + count, 0) != sizes + count)
    return status::invalid_value;
  task batch{{}, true, random_start(call.m)};
  for (std::size_t index = 0; index < count; ++index)
    batch.moves.push_back(plan_copy(call, on, to[index], from[index], sizes[index]));
  std::ranges::shuffle(batch.moves, call.m.random);
  enqueue(call.m, on, std::move(batch));
  return status::success;
}

}  // namespace

extern "C" {

status cuStreamCreate(stream* handle, unsigned flags) {
  return enter(__func__, needs_context | may_block, [&](driver_call& call) {
    const auto type =
        flags == stream_non_blocking ? work_scope::kind::non_blocking : work_scope::kind::blocking;
    *handle = reinterpret_cast<stream>(new_stream(call.m, *call.current, type).scope.stream_id);
    return status::success;
  });
}

status cuStreamDestroy_v2(stream handle) {
  return on_stream(__func__, always_acts, handle, [](driver_call& call, stream_state& on) {
    if (on.permanent) return status::invalid_handle;
    on.destroyed = true;  // Its work goes on.
    if (on.tasks.empty()) call.m.streams.erase(std::uint64_t{on.scope.stream_id});
    return status::success;
  });
}

status cuStreamSynchronize(stream handle) {
  return on_stream(__func__, heavy | always_acts, handle,
                   [](driver_call& call, stream_state& on) { return wait_in(call, on.scope); });
}

status cuStreamQuery(stream handle) {
  return on_stream(__func__, unsafe_in_capture, handle, [](driver_call& call, stream_state& on) {
    return is_busy(call.m, on.scope, call.m.last_serial) ? status::not_ready : status::success;
  });
}

status cuStreamGetCtx(stream handle, context* owner) {
  // Only a default stream is looked up in the current context.
  const auto id = reinterpret_cast<std::uintptr_t>(handle);
  const bool is_default = id <= per_thread_stream;
  return enter(__func__, 0, [&](driver_call& call) {
    if (is_default && call.current == nullptr) return status::invalid_context;
    const auto found = call.m.streams.find(id);
    if (!is_default && (found == call.m.streams.end() || found->second.destroyed))
      misuse("not a stream");
    *owner = handle_of(is_default ? call.current : found->second.scope.owner);
    return status::success;
  });
}

status cuStreamIsCapturing(stream handle, capture_status* capturing) {
  return on_stream(__func__, 0, handle, [&](driver_call&, stream_state& on) {
    *capturing = on.capture ? capture_status::active : capture_status::none;
    return status::success;
  });
}

status cuStreamBeginCapture_v2(stream handle, capture_mode mode) {
  return on_stream(__func__, 0, handle, [&](driver_call&, stream_state& on) {
    if (on.scope.type == work_scope::kind::legacy) return capture_unsupported;
    on.capture = mode;
    on.capture_spoilt = false;
    return status::success;
  });
}

status cuStreamEndCapture(stream handle, graph* captured) {
  return on_stream(__func__, 0, handle, [&](driver_call&, stream_state& on) {
    on.capture.reset();
    *captured = nullptr;
    return on.capture_spoilt ? capture_invalidated : status::success;
  });
}

status cuCtxSynchronize() {
  return enter(__func__, heavy | always_acts, [](driver_call& call) {
    if (spoils_captures_in(call.m, call.current)) return capture_unsupported;
    return wait_in(call, {call.current});
  });
}

status cuEventCreate(event* handle, unsigned /*flags*/) {
  return enter(__func__, needs_context, [&](driver_call& call) {
    call.m.events[++call.m.last_serial] = {{call.current}};
    *handle = reinterpret_cast<event>(call.m.last_serial);
    return status::success;
  });
}

status cuEventDestroy_v2(event handle) {
  return enter(__func__, needs_context | always_acts, [&](driver_call& call) {
    if (call.m.events.erase(reinterpret_cast<std::uintptr_t>(handle)) == 0) misuse("not an event");
    return status::success;
  });
}

status cuEventRecord(event handle, stream work) {
  return on_stream(__func__, 0, work, [&](driver_call& call, stream_state& on) {
    if (on.capture) misuse("an event in a captured graph can never be queried");
    return mark(call.m, handle, on.scope);
  });
}

status cuCtxRecordEvent(context owner, event handle) {
  const auto body = [&](driver_call& call) {
    const auto* const whole = reinterpret_cast<const context_state*>(owner);
    return spoils_captures_in(call.m, whole) ? capture_unsupported : mark(call.m, handle, {whole});
  };
  return enter(__func__, needs_context, body, 12050);
}

status cuEventQuery(event handle) {
  return enter(__func__, needs_context | unsafe_in_capture, [&](driver_call& call) {
    const event_state& marked = event_of(call.m, handle);
    return is_busy(call.m, marked.scope, marked.last_serial) ? status::not_ready : status::success;
  });
}

status cuMemcpyAsync(address to, address from, std::size_t size, stream handle) {
  return on_stream(__func__, 0, handle, [&](driver_call& call, stream_state& on) {
    if (size != 0)
      enqueue(call.m, on, {{plan_copy(call, on, to, from, size)}, true, random_start(call.m)});
    return status::success;
  });
}

status cuMemcpyBatchAsync(address* to, address* from, std::size_t* sizes, std::size_t count,
                          copy_attributes* attributes, std::size_t* firsts,
                          std::size_t attribute_count, std::size_t* failed_index, stream handle) {
  const auto body = [&](driver_call& call, stream_state& on) {
    *failed_index = SIZE_MAX;
    return start_batch(call, on, to, from, sizes, count, attributes, firsts, attribute_count);
  };
  return on_stream(__func__, 0, handle, body, 12080);
}

status cuMemcpyBatchAsync_v2(address* to, address* from, std::size_t* sizes, std::size_t count,
                             copy_attributes* attributes, std::size_t* firsts,
                             std::size_t attribute_count, stream handle) {
  const auto body = [&](driver_call& call, stream_state& on) {
    return start_batch(call, on, to, from, sizes, count, attributes, firsts, attribute_count);
  };
  return on_stream(__func__, 0, handle, body, 13000);
}

status cuMemcpy(address to, address from, std::size_t size) {
  return on_stream(__func__, heavy, nullptr, [&](driver_call& call, stream_state& on) {
    if (size != 0) enqueue(call.m, on, {{plan_copy(call, on, to, from, size)}});
    return wait_in(call, on.scope);
  });
}

status cuMemsetD8Async(address to, unsigned char byte, std::size_t size, stream handle) {
  return on_stream(__func__, 0, handle, [&](driver_call& call, stream_state& on) {
    std::byte* const bytes =
        storage_for(call.m, to, size, protection::read_write, on.scope.owner->gpu);
    enqueue(call.m, on, {{{bytes, nullptr, size, byte}}, false, random_start(call.m)});
    return status::success;
  });
}

}  // extern "C"
}  // namespace fake_cuda
