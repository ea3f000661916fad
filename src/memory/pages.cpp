#include "memory/pages.hpp"

#include <infiniband/verbs.h>
#include <linux/mempolicy.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "memory/mapping_count.hpp"

namespace rdmio::detail {
namespace {

void* map_anonymous(std::size_t size, int flags = 0) noexcept {
  return ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

/// A preference, which the kernel drops when the node is full, and a container may forbid.
void place_on(std::span<std::byte> bytes, int node) noexcept {
  constexpr std::size_t word_bits = sizeof(unsigned long) * CHAR_BIT;
  std::array<unsigned long, 16> nodes{};
  if (node < 0 || static_cast<std::size_t>(node) >= nodes.size() * word_bits) return;
  nodes[node / word_bits] = 1UL << node % word_bits;
  ::syscall(SYS_mbind, bytes.data(), bytes.size(), MPOL_PREFERRED, nodes.data(),
            nodes.size() * word_bits + 1, 0);
}

/// Empty unless the administrator has set enough of them aside.
pages explicit_huge_pages(std::size_t size, int node) noexcept {
  // On older kernels libibverbs protects registered memory in small pages, which these refuse.
  if (ibv_is_fork_initialized() != IBV_FORK_UNNEEDED) return {};
  void* const start = map_anonymous(size, MAP_HUGETLB | MAP_HUGE_2MB);
  if (start == MAP_FAILED) return {};
  pages mapped(start, size);
  place_on(mapped.bytes(), node);
  // A cgroup's limit would show only as SIGBUS on first touch. And `fork` would fail if it found no
  // free huge pages to copy pinned ones to.
  if (::madvise(start, size, MADV_POPULATE_WRITE) != 0 ||
      ::madvise(start, size, MADV_DONTFORK) != 0)
    return {};
  return mapped;
}

/// Transparent huge pages need an aligned range, which `mmap` does not promise.
void* map_aligned(std::size_t size) noexcept {
  void* const start = map_anonymous(size + huge_page_size);
  if (start == MAP_FAILED) return start;
  auto* const first = static_cast<std::byte*>(start);
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(start) % huge_page_size;
  if (lead > 0) ::munmap(first, lead);
  ::munmap(first + lead + size, huge_page_size - lead);
  return first + lead;
}

}  // namespace

std::size_t page_size() noexcept { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

result<pages> pages::allocate(std::size_t size, int node) noexcept {
  size = round_up(size, page_size());
  const bool huge = size % huge_page_size == 0;
  if (huge) {
    if (pages reserved = explicit_huge_pages(size, node); !reserved.bytes().empty())
      return reserved;
  }
  void* const start = huge ? map_aligned(size) : map_anonymous(size);
  if (start == MAP_FAILED) return failure(mapping_failure("cannot map memory for buffers"));
  pages mapped(start, size);
  mapped.divisible_ = true;
  place_on(mapped.bytes(), node);
  prefer_huge_pages(mapped.bytes());
  return mapped;
}

void pages::move_over(std::span<std::byte> others) && noexcept {
  // It fails only for lack of mappings, of which `mapping_claim` leaves enough.
  if (::mremap(start_.release(), others.size(), others.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
               others.data()) == MAP_FAILED)
    std::terminate();
}

void pages::unmapper::operator()(std::byte* start) const noexcept {
  if (!made.inherited()) ::munmap(start, size);
}

void prefer_huge_pages(std::span<std::byte> bytes) noexcept {
  void* start = bytes.data();
  std::size_t size = bytes.size();
  if (std::align(huge_page_size, huge_page_size, start, size) != nullptr) {
    ::madvise(start, size / huge_page_size * huge_page_size, MADV_HUGEPAGE);
  }
}

void avoid_huge_pages(std::span<std::byte> bytes) noexcept {
  ::madvise(bytes.data(), bytes.size(), MADV_NOHUGEPAGE);
}

bool discard_pages(std::span<std::byte> bytes) noexcept {
  return ::madvise(bytes.data(), bytes.size(), MADV_DONTNEED) == 0;
}

error mapping_failure(std::string_view doing) noexcept {
  if (errno != ENOMEM) return error::from_errno(errno, doing);
  if (const auto counted = mapping_claim::make(0, mapping_claim::count::now); !counted)
    return in_context(doing, counted.error());
  const auto is_set = [](auto resource) {
    rlimit limit{};
    return ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  const char* const cause = is_set(RLIMIT_AS)     ? "out of address space (raise `ulimit -v`)"
                            : is_set(RLIMIT_DATA) ? "out of memory (raise `ulimit -d`)"
                                                  : "out of memory";
  return in_context(doing, {errc::no_resources, cause, ENOMEM});
}

}  // namespace rdmio::detail
