// The virtual-memory calls. Their memory is in files, so that other processes can map it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

constexpr std::size_t granularity = 2 << 20;

/// It follows the memory in its file, and tells that from any other file.
struct file_trailer {
  static constexpr std::uint64_t expected = 0x6d6d762d656b6166;

  std::uint64_t magic = 0;
  std::int64_t gpu = 0;
};

bool is_whole(std::size_t size) { return size != 0 && size % granularity == 0; }

const std::shared_ptr<physical_memory>& memory_of(machine& m, allocation handle) {
  const auto found = m.handles.find(handle);
  if (found == m.handles.end()) misuse("not a handle of memory");
  return found->second;
}

status add_handle(machine& m, allocation* handle, std::shared_ptr<physical_memory> memory) {
  m.handles[*handle = ++m.last_serial] = std::move(memory);
  return status::success;
}

/// Calls `each` for the mappings that make up exactly this range.
template <class Each>
status for_mappings(machine& m, address start, std::size_t size, Each each) {
  auto* const found = range_holding(m, start);
  if (found == nullptr || found->second.type != address_range::kind::reserved)
    return status::invalid_value;
  for (address at = start; at != start + size;) {
    const auto mapped = found->second.mappings.find(at);
    if (mapped == found->second.mappings.end() || mapped->second.size > start + size - at)
      return status::invalid_value;
    at += mapped->second.size;
    each(found->second, mapped);
  }
  return status::success;
}

}  // namespace

extern "C" {

status cuMemCreate(allocation* handle, std::size_t size, const allocation_properties* wanted,
                   unsigned long long flags) {
  return enter(__func__, may_block, [&](driver_call& call) {
    const int gpu = wanted->where.id;
    if (!is_whole(size) || flags != 0 || wanted->type != allocation_type::pinned ||
        wanted->where.type != location_type::gpu)
      return status::invalid_value;
    if (gpu < 0 || gpu >= call.m.now.gpus) return status::invalid_device;
    if (call.m.now.of_gpu[gpu].vmm == 0) return status::not_supported;
    if (!has_room(call.m, gpu, size)) return status::out_of_memory;
    auto memory = std::make_shared<physical_memory>(gpu, size);
    memory->exportable = wanted->handle_types == handle_type::posix_descriptor;
    memory->rdma_capable = wanted->rdma_capable != 0;
    memory->fd = ::memfd_create("fake GPU memory", MFD_CLOEXEC);
    const file_trailer trailer{file_trailer::expected, gpu};
    const std::string stale(4096, '\xCD');
    if (::pwrite(memory->fd, &trailer, sizeof trailer, static_cast<off_t>(size)) < 0 ||
        ::pwrite(memory->fd, stale.data(), stale.size(), 0) < 0)
      return status::out_of_memory;
    return add_handle(call.m, handle, std::move(memory));
  });
}

status cuMemRelease(allocation handle) {
  return enter(__func__, may_block | always_acts, [&](driver_call& call) {
    if (call.m.handles.erase(handle) == 0) misuse("not a handle of memory");
    return status::success;
  });
}

status cuMemExportToShareableHandle(void* out, allocation handle, handle_type type,
                                    unsigned long long flags) {
  return enter(__func__, may_block, [&](driver_call& call) {
    const physical_memory& memory = *memory_of(call.m, handle);
    if (type != handle_type::posix_descriptor || !memory.exportable || flags != 0)
      return status::invalid_value;
    return (*static_cast<int*>(out) = ::dup(memory.fd)) >= 0 ? status::success : unknown_error;
  });
}

status cuMemImportFromShareableHandle(allocation* handle, void* number, handle_type type) {
  return enter(__func__, may_block, [&](driver_call& call) {
    const auto fd = static_cast<int>(reinterpret_cast<std::intptr_t>(number));
    struct stat file{};
    file_trailer trailer;
    if (type != handle_type::posix_descriptor || ::fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
      return status::invalid_value;
    const off_t size = file.st_size - static_cast<off_t>(sizeof trailer);
    if (::pread(fd, &trailer, sizeof trailer, size) < 0 || trailer.magic != file_trailer::expected)
      return status::invalid_value;
    if (trailer.gpu < 0 || trailer.gpu >= call.m.now.gpus) return status::invalid_device;
    // The exporter is charged for it.
    auto memory = std::make_shared<physical_memory>(static_cast<int>(trailer.gpu), 0);
    memory->imported = true;
    memory->size = static_cast<std::size_t>(size);
    memory->fd = ::fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return memory->fd >= 0 ? add_handle(call.m, handle, std::move(memory)) : unknown_error;
  });
}

status cuMemAddressReserve(address* out, std::size_t size, std::size_t /*alignment*/,
                           address /*hint*/, unsigned long long flags) {
  return enter(__func__, may_block, [&](driver_call& call) {
    if (!is_whole(size) || flags != 0) return status::invalid_value;
    *out = add_range(call.m, address_range::kind::reserved, size, nullptr);
    return *out != 0 ? status::success : status::out_of_memory;
  });
}

status cuMemAddressFree(address start, std::size_t size) {
  return enter(__func__, may_block | always_acts, [&](driver_call& call) {
    const auto found = call.m.ranges.find(start);
    if (found == call.m.ranges.end() || found->second.size != size ||
        !found->second.mappings.empty())
      misuse("freeing addresses that are not one whole reservation with nothing mapped");
    remove_range(call.m, start);
    return status::success;
  });
}

status cuMemMap(address start, std::size_t size, std::size_t offset, allocation handle,
                unsigned long long flags) {
  return enter(__func__, may_block, [&](driver_call& call) {
    const auto& memory = memory_of(call.m, handle);
    auto* const found = range_holding(call.m, start);
    if (found == nullptr || !is_whole(size) || flags != 0 || size > memory->size)
      return status::invalid_value;
    // The real driver maps all of the memory or none.
    if (offset != 0 || size != memory->size) return status::not_supported;
    auto& [base, range] = *found;
    const auto after = range.mappings.lower_bound(start);
    if ((start - base) % granularity != 0 || size > base + range.size - start ||
        mapping_holding(range, start) != nullptr ||
        (after != range.mappings.end() && after->first < start + size))
      return status::invalid_value;
    if (::mmap(range.storage.get() + (start - base), size, PROT_READ | PROT_WRITE,
               MAP_SHARED | MAP_FIXED, memory->fd, 0) == MAP_FAILED)
      return status::out_of_memory;
    range.mappings[start] = {size, memory};
    return status::success;
  });
}

status cuMemUnmap(address start, std::size_t size) {
  return enter(__func__, may_block | always_acts, [&](driver_call& call) {
    wait_until_unused(call, storage_for(call.m, start, size), size);
    return for_mappings(call.m, start, size,
                        [](address_range& range, auto mapped) { range.mappings.erase(mapped); });
  });
}

status cuMemSetAccess(address start, std::size_t size, const access_rule* rules,
                      std::size_t count) {
  return enter(__func__, may_block, [&](driver_call& call) {
    for (const access_rule& rule : std::span(rules, count)) {
      if (rule.who.type != location_type::gpu) return status::invalid_value;
      if (rule.who.id < 0 || rule.who.id >= call.m.now.gpus) return status::invalid_device;
    }
    return for_mappings(call.m, start, size, [&](address_range&, auto mapped) {
      for (const access_rule& rule : std::span(rules, count))
        mapped->second.rights[rule.who.id] = rule.rights;
    });
  });
}

}  // extern "C"
}  // namespace fake_cuda
