#include "transport/shm/shm_mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/failure.hpp"
#include "transport/mapped_window.hpp"

namespace rdmio::detail {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
constexpr std::string_view cannot_map = "cannot map shared memory";

result<descriptor> create_file(const char* name, std::size_t size) {
  // Past this limit `ftruncate` would raise SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    return failure(error::from_errno(EFBIG, "cannot create shared memory"));
  auto file =
      descriptor::open([name] { return ::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(size)) != 0)
    return system_failure("cannot create shared memory");
  return file;
}

result<void> seal(const descriptor& file, int seals) {
  if (::fcntl(file.get(), F_ADD_SEALS, seals) != 0)
    return system_failure("cannot seal shared memory");
  return {};
}

/// Touching a file that has shrunk, or a huge page that cannot be had, would raise SIGBUS.
result<std::size_t> sealed_size(const descriptor& file) {
  struct stat status{};
  struct statfs system{};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if ((seals < 0 && errno != EINVAL) || ::fstat(file.get(), &status) != 0 ||
      ::fstatfs(file.get(), &system) != 0)
    return system_failure("cannot examine shared memory");
  if (seals < 0 || (seals & size_seals) != size_seals || system.f_type != TMPFS_MAGIC)
    return failure(errc::protocol, "the peer's shared memory is not a sealed memfd");
  return static_cast<std::size_t>(status.st_size);
}

/// A forked child would share these pages, where it gets a copy of all other memory.
void keep_from_children(const pages& mapped) noexcept {
  ::madvise(mapped.bytes().data(), mapped.bytes().size(), MADV_DONTFORK);
}

/// It will be split into `mappings`.
result<pages> map_file(const descriptor& file, std::size_t size, int access, int mappings,
                       int sharing = MAP_SHARED) noexcept {
  auto counted = mapping_claim::make(mappings);
  if (!counted) return failure(in_context(cannot_map, counted.error()));
  void* const start = ::mmap(nullptr, size, access, sharing, file.get(), 0);
  if (start == MAP_FAILED) return failure(mapping_failure(cannot_map));
  return pages(start, size, std::move(*counted));
}

result<pages> map_arena(const descriptor& file, std::size_t size, int access) noexcept {
  // Asking for huge pages splits off the ends of the writable one.
  auto memory = map_file(file, size, access, access == PROT_READ ? 1 : 3);
  if (memory) keep_from_children(*memory);
  return memory;
}

result<pages> map_window(const descriptor& file, std::size_t size, int sharing) noexcept {
  auto memory = map_file(file, size, PROT_READ | PROT_WRITE, 1, sharing);
  if (memory) keep_from_children(*memory);
  return memory;
}

/// That of a file with up to `most` bytes of whole pages, and one page more.
result<std::size_t> size_with_trailer(const descriptor& file, std::size_t most) {
  auto size = sealed_size(file);
  if (size && (*size < page_size() || *size > most + page_size() || *size % page_size() != 0))
    return failure(errc::protocol, "the peer's shared memory has an impossible size");
  return size;
}

}  // namespace

result<descriptor> create_ring_file(std::size_t ring_size) noexcept {
  auto file =
      create_file("rdmio-ring", page_size() + std::max(std::bit_ceil(ring_size), page_size()));
  if (const auto sealed = file ? seal(*file, size_seals) : result<void>(); !sealed)
    return failure(sealed.error());
  return file;
}

result<own_arena> create_arena(std::size_t size) noexcept {
  size += page_size();
  auto file = create_file("rdmio-buffers", size);
  auto memory = file ? map_arena(*file, size, PROT_READ | PROT_WRITE) : failure(file.error());
  if (!memory) return failure(memory.error());
  if (const auto sealed = seal(*file, size_seals | F_SEAL_FUTURE_WRITE); !sealed)
    return failure(sealed.error());
  prefer_huge_pages(memory->bytes());
  return own_arena{std::move(*file), std::move(*memory)};
}

result<pages> map_peer_arena(const descriptor& file) noexcept {
  const auto size = size_with_trailer(file, largest_arena);
  return size ? map_arena(file, *size, PROT_READ) : failure(size.error());
}

bool is_sealed(const descriptor& file) noexcept {
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  return seals >= 0 && (seals & size_seals) == size_seals;
}

bool is_arena(const descriptor& file) noexcept {
  return (::fcntl(file.get(), F_GET_SEALS) & F_SEAL_FUTURE_WRITE) != 0;
}

result<window_file> create_window_file(std::size_t size) noexcept {
  size += page_size();
  auto file = create_file("rdmio-window", size);
  const auto sealed = file ? seal(*file, size_seals) : failure(file.error());
  auto shared = sealed ? map_window(*file, size, MAP_SHARED) : failure(sealed.error());
  auto copy = shared ? map_window(*file, size, MAP_PRIVATE) : failure(shared.error());
  if (!copy) return failure(copy.error());
  return window_file{std::move(*file), std::move(*shared), std::move(*copy)};
}

result<pages> map_peer_window(const descriptor& file) noexcept {
  const auto size = size_with_trailer(file, mapped_window::largest);
  return size ? map_window(file, *size, MAP_SHARED) : failure(size.error());
}

result<ring_mapping> ring_mapping::map(const descriptor& file) noexcept {
  const auto file_size = sealed_size(file);
  if (!file_size) return failure(file_size.error());
  const std::size_t page = page_size();
  const std::size_t size = *file_size - page;
  if (size < std::max(smallest_ring, page) || size > largest_ring || !std::has_single_bit(size)) {
    return failure(errc::protocol, "the peer's ring has an impossible size");
  }

  constexpr int access = PROT_READ | PROT_WRITE;
  auto memory = map_file(file, page + 2 * size, access, 2);
  if (!memory) return failure(memory.error());
  void* const start = memory->bytes().data();
  std::byte* const data = memory->bytes().data() + page;
  if (::mmap(data + size, size, access, MAP_SHARED | MAP_FIXED, file.get(),
             static_cast<off_t>(page)) == MAP_FAILED) {
    return failure(mapping_failure(cannot_map));
  }
  keep_from_children(*memory);
  return ring_mapping(std::move(*memory), {static_cast<ring_control*>(start), data, size});
}

}  // namespace rdmio::detail
