#pragma once

#include <cstddef>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

namespace rdmio::detail {

// Our own free lists would hide a use after free from AddressSanitizer. Without it these do
// nothing.
inline void mark_unusable(const void* start, std::size_t size) noexcept {
  ASAN_POISON_MEMORY_REGION(start, size);
}
inline void mark_usable(const void* start, std::size_t size) noexcept {
  ASAN_UNPOISON_MEMORY_REGION(start, size);
}

}  // namespace rdmio::detail
