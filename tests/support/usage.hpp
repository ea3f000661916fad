#pragma once

#include <rdmio/clock.hpp>

#include <cstddef>
#include <cstdint>

// What this process uses. Linking these replaces operator new, unless a sanitizer has.

namespace rdmio::test {

/// Heap allocations that the calling thread has made so far.
std::uint64_t allocation_count() noexcept;

/// Under AddressSanitizer the library keeps no freed memory, and so allocates all the time.
bool pools_keep_memory() noexcept;

/// Resident bytes. Under a sanitizer, which keeps freed memory resident, the heap's live bytes.
std::size_t memory_footprint();

std::size_t open_descriptors();

/// The processor time of the calling thread.
duration processor_time() noexcept;

/// How often the calling thread has gone to sleep.
long sleep_count() noexcept;

}  // namespace rdmio::test
