#pragma once

#include <dlfcn.h>

#include <chrono>
#include <thread>

#include "gpu/fake_cuda/program_calls.hpp"
#include "memory/gpu/gpu.hpp"
#include "support/checks.hpp"
#include "support/pattern.hpp"

namespace rdmio::test {

namespace cuda = detail::cuda;

/// The driver as a program uses it, whether it is the fake or NVIDIA's.
struct cuda_program : cuda::driver {
  using status = cuda::status;
  using address = cuda::address;
  using context = cuda::context;
  using device = cuda::device;
  using stream = cuda::stream;
  using graph = cuda::graph;
  using capture_mode = cuda::capture_mode;

  void* library = ::dlopen("libcuda.so.1", RTLD_LAZY);
#define RDMIO_CUDA_FOUND(name, symbol, ...) \
  cuda::entry<status(__VA_ARGS__)> name{#symbol, ::dlsym(library, #symbol)};
  RDMIO_CUDA_PROGRAM_FUNCTIONS(RDMIO_CUDA_FOUND)
};

/// Throws if a step of a test's set-up fails.
inline void must(cuda::answer outcome) {
  if (!outcome)
    throw std::runtime_error(cuda::driver::if_loaded()->explain(outcome, std::nullopt).message());
}

inline result<void> wait_until_passed(detail::gpu_event& event) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
    const auto passed = event.has_passed();
    if (!passed) return std::unexpected(passed.error());
    if (*passed) return {};
  }
}

inline std::byte* bytes_of(std::string& text) { return reinterpret_cast<std::byte*>(text.data()); }

/// GPU 0, with no context current.
class driver_fixture : public testing::Test {
 protected:
  static constexpr std::size_t granule = 2 << 20;

  /// Runs the program's own calls in GPU 0's primary context.
  template <class Calls>
  void as_program(Calls calls) {
    cuda::context primary = nullptr;
    must(api_.primary_retain(&primary, 0));
    must(api_.context_push(primary));
    calls();
    must(api_.context_pop(&primary));
  }

  void copy(std::span<const detail::gpu_copy> copies) {
    const auto own = gpu_.open_stream().value();
    wait_until_passed(*own->start(copies).value()).value();
  }

  void put(std::span<std::byte> to, std::string text) {
    copy({{{to.data(), bytes_of(text), text.size()}}});
  }

  std::string get(std::span<const std::byte> from) {
    std::string text(from.size(), '.');
    copy({{{bytes_of(text), from.data(), from.size()}}});
    return text;
  }

  detail::gpu& gpu_ = *detail::gpu::open(0).value();
  const cuda_program api_{*cuda::driver::if_loaded()};
};

}  // namespace rdmio::test
