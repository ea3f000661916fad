#include "transport/shm/shm_mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

result<descriptor> create_ring_file(std::size_t ring_size) {
  descriptor file(::memfd_create("rdmio-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const std::size_t size = page_size() + std::max(std::bit_ceil(ring_size), page_size());
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, size_seals) != 0) {
    return system_failure("cannot create shared memory");
  }
  return file;
}

result<ring_mapping> ring_mapping::map(const descriptor& file) {
  // Touching a file that has shrunk, or a huge page that cannot be had, would raise SIGBUS.
  struct stat status{};
  struct statfs system{};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & size_seals) != size_seals || ::fstat(file.get(), &status) != 0 ||
      ::fstatfs(file.get(), &system) != 0 || system.f_type != TMPFS_MAGIC) {
    return failure(errc::protocol, "the peer's ring is not a sealed memfd");
  }
  const std::size_t page = page_size();
  const std::size_t size = static_cast<std::size_t>(status.st_size) - page;
  if (size < std::max(smallest_ring, page) || size > largest_ring || !std::has_single_bit(size)) {
    return failure(errc::protocol, "the peer's ring has an impossible size");
  }

  constexpr int access = PROT_READ | PROT_WRITE;
  const std::size_t span = page + 2 * size;
  void* const start = ::mmap(nullptr, span, access, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return system_failure("cannot map shared memory");
  pages memory(start, span);
  std::byte* const data = static_cast<std::byte*>(start) + page;
  if (::mmap(data + size, size, access, MAP_SHARED | MAP_FIXED, file.get(),
             static_cast<off_t>(page)) == MAP_FAILED) {
    return system_failure("cannot map shared memory");
  }
  return ring_mapping(std::move(memory), {static_cast<ring_control*>(start), data, size});
}

}  // namespace rdmio::detail
