#include "memory/gpu/cuda_driver.hpp"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <string>

#include "base/failure.hpp"
#include "base/fork.hpp"

namespace rdmio::detail::cuda {
namespace {

constexpr const char* library_name = "libcuda.so.1";

// A forked child still has the library, so these stay true there.
constinit std::atomic<const driver*> resolved = nullptr;
constinit std::atomic<unsigned long long> loads_at_last_search = 0;

/// The library is never closed.
const driver* resolve(void* library) noexcept {
#define RDMIO_CUDA_LOOK_UP(name, symbol, ...) {#symbol, ::dlsym(library, #symbol)},
  const driver found{RDMIO_CUDA_FUNCTIONS(RDMIO_CUDA_LOOK_UP)};
  // A child would wait for ever for a static that was being initialised.
  const fork_guard guard;
  static const driver kept = found;
  resolved.store(&kept, std::memory_order_release);
  return &kept;
}

/// How many libraries the process has ever loaded.
unsigned long long loads_so_far() noexcept {
  unsigned long long loads = 0;
  // A child would inherit the loader's lock as taken.
  const fork_guard guard;
  ::dl_iterate_phdr(
      [](dl_phdr_info* first, std::size_t /*size*/, void* out) {
        *static_cast<unsigned long long*>(out) = first->dlpi_adds;
        return 1;
      },
      &loads);
  return loads;
}

errc kind_of(status code) noexcept {
  switch (code) {
    case status::out_of_memory: return errc::no_resources;
    case status::not_supported: return errc::unsupported;
    case status::invalid_value:
    case status::invalid_handle: return errc::invalid_argument;
    case status::no_device:
    case status::invalid_device: return errc::no_device;
    default: return errc::io_error;
  }
}

}  // namespace

const driver* driver::if_loaded() noexcept {
  if (const driver* const known = resolved.load(std::memory_order_acquire)) return known;
  // Even with RTLD_NOLOAD, a miss searches the file system.
  const unsigned long long loads = loads_so_far();
  if (loads == loads_at_last_search.load()) return nullptr;
  if (void* const library = ::dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD))
    return resolve(library);
  loads_at_last_search.store(loads);
  return nullptr;
}

result<const driver*> driver::load() noexcept {
  const driver* api = resolved.load(std::memory_order_acquire);
  if (api == nullptr) {
    void* const library = ::dlopen(library_name, RTLD_LAZY);
    if (library == nullptr) {
      const char* const why = ::dlerror();
      return failure(worded(errc::no_device, [&] {
        return std::string("NVIDIA's driver is not installed: ") + (why != nullptr ? why : "");
      }));
    }
    api = resolve(library);
  }
  const answer started = api->init(0);
  if (started) return api;
  const error cause = api->explain(started, std::nullopt);
  return failure(worded(errc::no_device, [&] {
    const bool forked = started.code == status::not_initialized;
    return cause.message() +
           (forked ? "; a child that is forked after CUDA's start has no GPU" : "");
  }));
}

error driver::explain(answer failed, std::optional<int> gpu_number) const noexcept {
  return worded(kind_of(failed.code), [&] {
    std::string text = gpu_number ? "GPU " + std::to_string(*gpu_number) : "CUDA";
    if (failed.code == status::out_of_memory) text += " is out of memory";
    const std::string_view symbol = failed.symbol;
    text.append(": ").append(symbol.substr(0, symbol.find('_'))).append(" failed with ");
    const char* name = nullptr;
    const char* meaning = nullptr;
    if (!error_name(failed.code, &name) || !error_string(failed.code, &meaning))
      return text + "error " + std::to_string(static_cast<int>(failed.code));
    return text + name + " (" + meaning + ")";
  });
}

}  // namespace rdmio::detail::cuda
