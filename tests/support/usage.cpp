#include "support/usage.hpp"

#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <fstream>
#include <memory>
#include <new>

#include "base/sanitizer.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define RDMIO_SANITIZER_OWNS_HEAP
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define RDMIO_SANITIZER_OWNS_HEAP
#endif
#endif

namespace {
thread_local constinit std::uint64_t allocations = 0;
}

#ifdef RDMIO_SANITIZER_OWNS_HEAP

// g++ 12 has no header for these.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*,
                                                                  std::size_t),
                                                         void (*)(const volatile void*));
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

[[maybe_unused]] static const int hooked = __sanitizer_install_malloc_and_free_hooks(
    [](const volatile void*, std::size_t) { ++allocations; }, [](const volatile void*) {});

std::size_t rdmio::test::memory_footprint() { return __sanitizer_get_current_allocated_bytes(); }

#else

// The standard library's array and nothrow forms call these.
void* operator new(std::size_t size) {
  ++allocations;
  if (void* const memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}

void* operator new(std::size_t size, std::align_val_t alignment) {
  ++allocations;
  void* memory = nullptr;
  const auto boundary = std::max(static_cast<std::size_t>(alignment), sizeof(void*));
  if (::posix_memalign(&memory, boundary, size) != 0) throw std::bad_alloc();
  return memory;
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDelete): it takes delete and its free for two releases
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
// NOLINTEND(clang-analyzer-cplusplus.NewDelete)

std::size_t rdmio::test::memory_footprint() {
  std::size_t mapped_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream figures("/proc/self/statm");
  figures.exceptions(std::ios::failbit);
  figures >> mapped_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

#endif

namespace rdmio::test {

std::uint64_t allocation_count() noexcept { return allocations; }

bool pools_keep_memory() noexcept { return !detail::under_sanitizer(); }

std::size_t open_descriptors() {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir("/proc/self/fd"), ::closedir);
  if (!folder) throw std::runtime_error("cannot list /proc/self/fd");
  std::size_t count = 0;
  while (::readdir(folder.get()) != nullptr) ++count;
  return count;
}

duration processor_time() noexcept {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + duration(used.tv_nsec);
}

long sleep_count() noexcept {
  rusage used{};
  ::getrusage(RUSAGE_THREAD, &used);
  return used.ru_nvcsw;
}

}  // namespace rdmio::test
