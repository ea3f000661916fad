// Devices, and each thread's stack of contexts.
#include <algorithm>
#include <cstdio>
#include <utility>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

// These have no destructors, since those of other objects may still call the driver.
constinit thread_local std::array<const context_state*, 16> context_stack{};
constinit thread_local std::size_t stack_depth = 0;
constinit thread_local capture_mode thread_mode = capture_mode::global;

status push(const machine& m, context handle) {
  const auto found =
      std::ranges::find(m.contexts, handle, [](auto& each) { return handle_of(&each); });
  if (found == m.contexts.end()) misuse("not a context");
  if (stack_depth == context_stack.size()) misuse("contexts are pushed and not popped");
  context_stack[stack_depth++] = &*found;
  return status::success;
}

template <class Body>
status on_device(const char* symbol, device unit, Body body) {
  return enter(symbol, 0, [&](driver_call& call) {
    if (unit < 0 || unit >= call.m.now.gpus) return status::invalid_device;
    return body(call, call.m.now.of_gpu[unit]);
  });
}

status write_text(char* out, int room, const std::string& text) {
  std::snprintf(out, room, "%s", text.c_str());
  return status::success;
}

}  // namespace

const context_state& primary_context(machine& m, int gpu) {
  if (gpu < 0 || gpu >= m.now.gpus) misuse("no such GPU");
  const fixed_traits& traits = m.now.of_gpu[gpu];
  for (const context_state& each : m.contexts) {
    if (each.primary && each.gpu == gpu && each.traits == traits) return each;
  }
  return m.contexts.emplace_back(context_state{gpu, true, traits});
}

const context_state* current_context() {
  return stack_depth > 0 ? context_stack[stack_depth - 1] : nullptr;
}

bool thread_is_relaxed() { return thread_mode != capture_mode::global; }

extern "C" {

status cuDeviceGetCount(int* count) {
  return enter(__func__, 0, [&](driver_call& call) {
    *count = static_cast<int>(call.m.now.gpus);
    return status::success;
  });
}

status cuDeviceGet(device* unit, int number) {
  return on_device(__func__, number, [&](driver_call&, gpu_settings&) {
    *unit = number;
    return status::success;
  });
}

status cuDeviceGetName(char* name, int room, device unit) {
  return on_device(__func__, unit,
                   [&](driver_call&, gpu_settings&) { return write_text(name, room, "Fake GPU"); });
}

status cuDeviceGetPCIBusId(char* text, int room, device unit) {
  return on_device(__func__, unit, [&](driver_call&, gpu_settings& gpu) {
    return write_text(text, room, gpu.pci);
  });
}

status cuDeviceGetAttribute(int* value, device_attribute which, device unit) {
  return on_device(__func__, unit, [&](driver_call&, gpu_settings& gpu) {
    const std::map<device_attribute, long> known{
        {device_attribute::rdma_supported, gpu.rdma},
        {device_attribute::rdma_flush_options, gpu.flush},
        {device_attribute::rdma_writes_ordering, gpu.ordering},
        {device_attribute::dma_buf_supported, gpu.dma_buf}};
    if (!known.contains(which)) return status::invalid_value;
    *value = static_cast<int>(known.at(which));
    return status::success;
  });
}

status cuDevicePrimaryCtxRetain(context* handle, device unit) {
  return on_device(__func__, unit, [&](driver_call& call, gpu_settings&) {
    const std::size_t before = call.m.contexts.size();
    *handle = handle_of(&primary_context(call.m, unit));
    if (call.m.contexts.size() != before) call.note_blocking();
    return status::success;
  });
}

status cuDevicePrimaryCtxRelease_v2(device unit) {
  return on_device(__func__, unit, [](driver_call&, gpu_settings&) { return status::success; });
}

status cuCtxCreate_v2(context* handle, unsigned /*flags*/, device unit) {
  return on_device(__func__, unit, [&](driver_call& call, const fixed_traits& traits) {
    call.note_blocking();
    *handle = handle_of(&call.m.contexts.emplace_back(context_state{unit, false, traits}));
    return push(call.m, *handle);
  });
}

status cuCtxPushCurrent_v2(context handle) {
  return enter(__func__, 0, [&](driver_call& call) { return push(call.m, handle); });
}

status cuCtxPopCurrent_v2(context* handle) {
  return enter(__func__, always_acts, [&](driver_call& call) {
    if (call.current == nullptr) misuse("cuCtxPopCurrent with no current context");
    if (handle != nullptr) *handle = handle_of(call.current);
    --stack_depth;
    return status::success;
  });
}

status cuCtxGetCurrent(context* handle) {
  return enter(__func__, 0, [&](driver_call& call) {
    *handle = handle_of(call.current);
    return status::success;
  });
}

status cuCtxGetDevice(device* unit) {
  return enter(__func__, needs_context, [&](driver_call& call) {
    *unit = call.current->gpu;
    return status::success;
  });
}

status cuCtxSetCurrent(context handle) {
  return enter(__func__, 0, [&](driver_call& call) {
    if (stack_depth > 0) --stack_depth;
    return handle != nullptr ? push(call.m, handle) : status::success;
  });
}

status cuThreadExchangeStreamCaptureMode(capture_mode* mode) {
  return enter(__func__, *mode == capture_mode::global ? always_acts : 0U, [&](driver_call&) {
    std::swap(*mode, thread_mode);
    return status::success;
  });
}

}  // extern "C"
}  // namespace fake_cuda
