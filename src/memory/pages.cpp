#include "memory/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/sanitizer.hpp"

namespace rdmio::detail {

std::size_t page_size() noexcept { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

result<pages> pages::allocate(std::size_t size) {
  size = round_up(size, page_size());
  void* const start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return system_failure("cannot map memory for buffers");
  pages mapped(start, size);
  prefer_huge_pages(mapped.bytes());
  return mapped;
}

void pages::unmapper::operator()(std::byte* start) const noexcept {
  mark_usable(start, size);
  ::munmap(start, size);
}

void prefer_huge_pages(std::span<std::byte> bytes) noexcept {
  void* start = bytes.data();
  std::size_t size = bytes.size();
  if (std::align(huge_page_size, huge_page_size, start, size) != nullptr) {
    ::madvise(start, size / huge_page_size * huge_page_size, MADV_HUGEPAGE);
  }
}

}  // namespace rdmio::detail
