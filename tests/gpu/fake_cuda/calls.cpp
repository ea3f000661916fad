// What happens at the start of every call: counting, failing on demand, and the common checks.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

enum class phase { fresh, initialised, forked };
constinit std::atomic<phase> driver_phase = phase::fresh;
constinit thread_local bool inside = false;

status planned_result(machine& m, std::string_view function) {
  status code = status::success;
  for (planned_failure& each : m.now.failures) {
    if (each.nth < 0 || (each.function != function && each.function != "*")) continue;
    if (each.nth <= 1) code = each.code;
    if (each.nth > 0) each.nth = each.nth == 1 ? -1 : each.nth - 1;
  }
  return code;
}

bool spoils_a_capture(machine& m) {
  bool spoilt = false;
  for (auto& [id, each] : m.streams) {
    if (each.capture == capture_mode::global) spoilt = each.capture_spoilt = true;
  }
  return spoilt;
}

struct error_text {
  status code;
  const char* name;
  const char* meaning;
};

constexpr error_text error_texts[] = {
    {status::success, "CUDA_SUCCESS", "no error"},
    {status::invalid_value, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {status::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {status::not_initialized, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {status::no_device, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {status::invalid_device, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {status::invalid_handle, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {status::not_found, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {status::not_ready, "CUDA_ERROR_NOT_READY", "device not ready"},
    {device_unavailable, "CUDA_ERROR_DEVICE_UNAVAILABLE", "the device is busy"},
    {status::not_supported, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {already_registered, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", "already mapped"},
    {not_registered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", "not a registered memory region"},
    {capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not permitted when capturing"},
    {capture_invalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "an error during capture"},
    {unknown_error, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

status look_up(status code, const char* error_text::* part, const char** out) {
  *out = nullptr;
  for (const error_text& each : error_texts) {
    if (each.code == code) *out = each.*part;
  }
  return *out != nullptr ? status::success : status::invalid_value;
}

}  // namespace

machine& the_machine() {
  static machine* const made = [] {
    inside = true;
    auto* const fresh = new machine;
    restore_settings(*fresh);
    return fresh;
  }();
  return *made;
}

void misuse(std::string_view what) {
  std::fprintf(stderr, "fake CUDA driver: %.*s\n", static_cast<int>(what.size()), what.data());
  std::abort();
}

session::session() {
  if (driver_phase == phase::forked) misuse("a forked child cannot use its parent's GPU");
  lock = std::unique_lock(m.mutex);
  inside = true;
}

session::~session() { inside = false; }

bool is_initialised() { return driver_phase == phase::initialised; }

void initialise() {
  if (phase fresh = phase::fresh; driver_phase.compare_exchange_strong(fresh, phase::initialised))
    ::pthread_atfork(nullptr, nullptr, [] { driver_phase = phase::forked; });
}

void driver_call::note_blocking() const { m.blocking_calls[::gettid()] = name; }

status driver_call::admit(const char* symbol, unsigned traits, long since_version) {
  if (m.now.version < since_version) return status::not_supported;
  const std::string_view full = symbol;
  const auto counted = m.calls.try_emplace(std::string(full.substr(0, full.find('_')))).first;
  ++counted->second;
  name = counted->first.c_str();
  current = current_context();
  if ((traits & may_block) != 0) note_blocking();
  if ((traits & needs_context) != 0) {
    if (current == nullptr) misuse(counted->first + " with no current context");
    if (m.now.of_gpu[current->gpu].crashed) return illegal_address;
  }
  if ((traits & unsafe_in_capture) != 0 && !thread_is_relaxed() && spoils_a_capture(m))
    return capture_unsupported;
  return planned_result(m, counted->first);
}

extern "C" {

status cuInit(unsigned flags) {
  if (driver_phase == phase::forked) return status::not_initialized;
  driver_call call;
  if (const status refusal = call.admit(__func__, is_initialised() ? 0U : may_block, 0);
      refusal != status::success)
    return refusal;
  if (flags != 0) return status::invalid_value;
  if (call.m.now.gpus == 0) return status::no_device;
  initialise();
  return status::success;
}

status cuDriverGetVersion(int* version) {
  *version = static_cast<int>(session().m.now.version);
  return status::success;
}

status cuGetErrorName(status code, const char** out) {
  return look_up(code, &error_text::name, out);
}

status cuGetErrorString(status code, const char** out) {
  return look_up(code, &error_text::meaning, out);
}

int fake_cuda_is_inside() { return inside ? 1 : 0; }

}  // extern "C"
}  // namespace fake_cuda
