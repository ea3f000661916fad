// Allocations, locked host memory, and what the driver says about an address.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

using range_kind = address_range::kind;

/// As with the real driver, a small allocation need not start on a page.
constexpr std::size_t small_allocation = 1 << 20;
constexpr std::size_t small_lead = 512;

std::byte* map_pages(std::size_t size, int rights) {
  void* const start =
      ::mmap(nullptr, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != MAP_FAILED ? static_cast<std::byte*>(start) : nullptr;
}

status lock_range(machine& m, address start, std::size_t size) {
  if (size == 0 || range_holding(m, start) != nullptr) return status::invalid_value;
  const auto after = m.locked.lower_bound(start);
  if (locked_holding(m, start) != nullptr ||
      (after != m.locked.end() && after->first < start + size))
    return already_registered;
  m.locked[start] = size;
  return status::success;
}

status unlock_range(session& s, void* start) {
  const auto found = s.m.locked.find(address_of(start));
  if (found == s.m.locked.end()) return not_registered;
  wait_until_unused(s, static_cast<std::byte*>(start), found->second);
  s.m.locked.erase(found);
  return status::success;
}

struct pointer_description {
  memory_type type{};
  unsigned managed = 0;
  int gpu = -2;
  context owner = nullptr;
  address start = 0;
  std::size_t size = 0;
};

pointer_description describe(machine& m, address at) {
  if (const auto* const host = locked_holding(m, at))
    return {memory_type::host, 0, 0, handle_of(&primary_context(m, 0)), host->first, host->second};
  auto* const found = range_holding(m, at);
  const auto* const mapped = found != nullptr ? mapping_holding(found->second, at) : nullptr;
  if (mapped == nullptr) return {};
  const address_range& range = found->second;
  return {memory_type::gpu,
          range.type == range_kind::managed ? 1U : 0U,
          mapped->second.memory->gpu,
          handle_of(range.owner),
          found->first,
          range.size};
}

template <class T>
void write_to(void* place, T value) {
  *static_cast<T*>(place) = value;
}

}  // namespace

physical_memory::physical_memory(int on, std::size_t bytes) : gpu(on), size(bytes) {
  the_machine().used[gpu] += size;
}

physical_memory::~physical_memory() {
  if (!imported) the_machine().used[gpu] -= size;
  if (fd >= 0) ::close(fd);
}

bool has_room(const machine& m, int gpu, std::size_t size) {
  const auto limit = static_cast<std::size_t>(m.now.of_gpu[gpu].memory);
  return size <= limit && m.used[gpu] <= limit - size;
}

address add_range(machine& m, range_kind type, std::size_t size, const context_state* owner) {
  const std::size_t lead = size < small_allocation ? small_lead : 0;
  const std::size_t whole = lead + size;
  std::byte* const storage =
      map_pages(whole, type == range_kind::reserved ? PROT_NONE : PROT_READ | PROT_WRITE);
  if (storage == nullptr) return 0;
  const std::shared_ptr<std::byte> pages(storage,
                                         [whole](std::byte* start) { ::munmap(start, whole); });
  std::byte* const visible = type == range_kind::managed ? storage : map_pages(whole, PROT_NONE);
  if (visible == nullptr) return 0;
  m.ranges[address_of(visible + lead)] = {type, size, owner, {pages, storage + lead}, {}};
  return address_of(visible + lead);
}

void remove_range(machine& m, address start) {
  const auto removed = m.ranges.extract(start);
  const std::size_t lead = start % ::getpagesize();
  if (removed.mapped().type != range_kind::managed)
    ::munmap(reinterpret_cast<void*>(start - lead), lead + removed.mapped().size);
}

status allocate(machine& m, address* out, std::size_t size, range_kind type,
                const context_state& owner) {
  if (size == 0) return status::invalid_value;
  if (!has_room(m, owner.gpu, size)) return status::out_of_memory;
  *out = add_range(m, type, size, type == range_kind::pool ? nullptr : &owner);
  if (*out == 0) return status::out_of_memory;
  address_range& range = m.ranges.at(*out);
  mapping& whole =
      range.mappings[*out] = {size, std::make_shared<physical_memory>(owner.gpu, size)};
  whole.rights.fill(protection::read_write);
  whole.memory->rdma_capable = type == range_kind::plain;
  // It is not cleared. Spoiling all of it would take too long.
  std::memset(range.storage.get(), 0xCD, std::min<std::size_t>(size, 65536));
  return status::success;
}

status free_allocation(session& s, address start) {
  const auto found = s.m.ranges.find(start);
  if (found == s.m.ranges.end() || found->second.type == range_kind::reserved)
    misuse("freeing what is not an allocation");
  wait_until_unused(s, found->second.storage.get(), found->second.size);
  remove_range(s.m, start);
  return status::success;
}

std::byte* storage_for(machine& m, address start, std::size_t size, protection rights, int gpu) {
  auto* const found = range_holding(m, start);
  if (found == nullptr) {
    const auto* const host = locked_holding(m, start);
    if (host != nullptr && size > host->first + host->second - start)
      misuse("a copy runs past the end of a locked range");
    return reinterpret_cast<std::byte*>(start);
  }
  for (address at = start; at - start < size;) {
    const auto* const mapped = mapping_holding(found->second, at);
    if (mapped == nullptr) misuse("an access runs outside its allocation");
    const protection granted = mapped->second.rights[gpu];
    if (granted < rights) {
      misuse(granted == protection::read ? "a write through a read-only mapping"
                                         : "the GPU has been given no access to a mapping");
    }
    at = mapped->first + mapped->second.size;
  }
  return found->second.storage.get() + (start - found->first);
}

extern "C" {

status cuMemAlloc_v2(address* out, std::size_t size) {
  return enter(__func__, heavy, [&](driver_call& call) {
    return allocate(call.m, out, size, range_kind::plain, *call.current);
  });
}

status cuMemAllocManaged(address* out, std::size_t size, unsigned /*flags*/) {
  return enter(__func__, heavy, [&](driver_call& call) {
    return allocate(call.m, out, size, range_kind::managed, *call.current);
  });
}

status cuMemAllocAsync(address* out, std::size_t size, stream handle) {
  return enter(__func__, needs_context, [&](driver_call& call) {
    const context_state& owner = *stream_of(call.m, handle, *call.current).scope.owner;
    return allocate(call.m, out, size, range_kind::pool, owner);
  });
}

status cuMemFree_v2(address start) {
  return enter(__func__, heavy | always_acts,
               [&](driver_call& call) { return free_allocation(call, start); });
}

status cuMemHostRegister_v2(void* start, std::size_t size, unsigned /*flags*/) {
  return enter(__func__, heavy,
               [&](driver_call& call) { return lock_range(call.m, address_of(start), size); });
}

status cuMemHostUnregister(void* start) {
  return enter(__func__, heavy | always_acts,
               [&](driver_call& call) { return unlock_range(call, start); });
}

status cuMemHostAlloc(void** out, std::size_t size, unsigned /*flags*/) {
  return enter(__func__, heavy, [&](driver_call& call) {
    *out = map_pages(size, PROT_READ | PROT_WRITE);
    return *out != nullptr ? lock_range(call.m, address_of(*out), size) : status::out_of_memory;
  });
}

status cuMemFreeHost(void* start) {
  return enter(__func__, heavy | always_acts, [&](driver_call& call) {
    if (!call.m.locked.contains(address_of(start))) return status::invalid_value;
    const std::size_t size = call.m.locked.at(address_of(start));
    unlock_range(call, start);
    ::munmap(start, size);
    return status::success;
  });
}

/// An address that the driver does not know is no error.
status cuPointerGetAttributes(unsigned count, pointer_attribute* asked, void** places, address at) {
  return enter(__func__, 0, [&](driver_call& call) {
    const pointer_description found = describe(call.m, at);
    for (const pointer_attribute which : std::span(asked, count)) {
      void* const place = *places++;
      switch (which) {
        case pointer_attribute::owning_context: write_to(place, found.owner); break;
        case pointer_attribute::memory_type: write_to(place, found.type); break;
        case pointer_attribute::is_managed: write_to(place, found.managed); break;
        case pointer_attribute::device_ordinal: write_to(place, found.gpu); break;
        case pointer_attribute::range_start: write_to(place, found.start); break;
        case pointer_attribute::range_size: write_to(place, found.size); break;
        default: return status::invalid_value;
      }
    }
    return status::success;
  });
}

status cuPointerSetAttribute(const void* /*value*/, pointer_attribute which, address at) {
  return enter(__func__, needs_context | may_block, [&](driver_call& call) {
    const auto* const found = range_holding(call.m, at);
    if (which != pointer_attribute::sync_memops || found == nullptr) return status::invalid_value;
    return found->second.type == range_kind::reserved ? status::not_supported : status::success;
  });
}

status cuMemGetAddressRange_v2(address* start, std::size_t* size, address at) {
  return enter(__func__, needs_context, [&](driver_call& call) {
    auto* const found = range_holding(call.m, at);
    const auto* const mapped = found != nullptr ? mapping_holding(found->second, at) : nullptr;
    if (mapped == nullptr) return status::not_found;
    if (start != nullptr) *start = mapped->first;
    if (size != nullptr) *size = mapped->second.size;
    return status::success;
  });
}

}  // extern "C"
}  // namespace fake_cuda
