#pragma once

#include <cstddef>

// Our own free lists would hide a use after free from AddressSanitizer. These are weak, so that
// they work in any program that is built with it, however the library was built.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's names
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* start, std::size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, std::size_t size);
[[gnu::weak]] void* __asan_region_is_poisoned(void* start, std::size_t size);
[[gnu::weak]] void __asan_load1(void* address);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace rdmio::detail {

inline bool under_sanitizer() noexcept { return __asan_poison_memory_region != nullptr; }

inline void mark_unusable(const void* start, std::size_t size) noexcept {
  if (under_sanitizer()) [[unlikely]]
    __asan_poison_memory_region(start, size);
}

inline void mark_usable(const void* start, std::size_t size) noexcept {
  if (under_sanitizer()) [[unlikely]]
    __asan_unpoison_memory_region(start, size);
}

/// Has the sanitizer report bytes that have been freed. For accesses that it cannot see, such as a
/// card's.
inline void check_usable(const void* start, std::size_t size) noexcept {
  if (!under_sanitizer()) [[likely]]
    return;
  if (void* const freed = __asan_region_is_poisoned(const_cast<void*>(start), size))
    __asan_load1(freed);
}

}  // namespace rdmio::detail
