#include "sim/memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <utility>

#include "sim/device.hpp"
#include "sim/device_writes.hpp"
#include "sim/entry.hpp"
#include "sim/queue_pair.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace rdmio::sim {
namespace {

constexpr unsigned remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

std::size_t page_offset(std::uint64_t address) { return address % page_size(); }

void* page_of(const void* address) {
  const auto value = reinterpret_cast<std::uintptr_t>(address);
  return reinterpret_cast<void*>(value - page_offset(value));
}

/// Far quicker than reading the list of mappings. The page must be present.
bool is_private_page(std::uintptr_t address) {
  constexpr std::uint64_t file_or_shared = std::uint64_t{1} << 61;
  const int pages = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (pages < 0) return false;
  std::uint64_t entry = 0;
  const auto size =
      pread(pages, &entry, sizeof entry, static_cast<off_t>(address / page_size() * sizeof entry));
  close(pages);
  return size == sizeof entry && (entry & file_or_shared) == 0;
}

/// The kernel refuses to pin those for writing, since it could not track their dirty pages.
bool is_shared_page_of_disk_file(const std::byte* data) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (is_private_page(address)) return false;
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> rights;
    if (address < start || address >= end) continue;
    struct statfs system{};
    return rights.ends_with('s') && line.contains('/') &&
           statfs(line.substr(line.find('/')).c_str(), &system) == 0 &&
           system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC;
  }
  return false;
}

// Tries the first and the last page only: faulting in whole pools would dominate short runs.
bool can_pin(const std::byte* data, std::size_t length, bool writable) {
  static const bool can_probe = madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  return is_mapped(data, length) &&
         (!can_probe || (madvise(page_of(data), 1, advice) == 0 &&
                         madvise(page_of(data + length - 1), 1, advice) == 0)) &&
         !(writable && is_shared_page_of_disk_file(data));
}

int check_registration(std::uint64_t address, std::size_t length, unsigned access) {
  if (length == 0 || address + length < address) return EINVAL;
  if ((access & remote_changes) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) return EINVAL;
  return (access & IBV_ACCESS_ON_DEMAND) != 0 ? EOPNOTSUPP : 0;
}

memory_region& new_region(world& w, protection_domain& domain, std::byte* data, std::size_t length,
                          std::uint64_t iova, unsigned access) {
  auto& region = w.create<memory_region>(domain.home);
  region.context = domain.context;
  region.pd = &domain;
  region.addr = region.data = data;
  region.length = length;
  region.iova = iova;
  region.access = access;
  region.lkey = region.number << 8 | static_cast<std::uint32_t>(w.below(256));
  region.rkey = region.lkey ^ 0x80;  // so that mixing the two up shows
  return region;
}

bool covers(std::uint64_t start, std::uint64_t size, std::uint64_t address, std::uint64_t length) {
  return address >= start && length <= size && address - start <= size - length;
}

const char* region_fault(const memory_region& region, const ibv_pd* pd, std::uint64_t address,
                         std::uint64_t length, unsigned access) {
  if (region.pd != pd) return "its region is in another protection domain";
  if (!covers(region.iova, region.length, address, length)) return "the range leaves its region";
  const unsigned missing = access & ~region.access;
  if ((missing & IBV_ACCESS_LOCAL_WRITE) != 0) return "its region lacks LOCAL_WRITE";
  if ((missing & IBV_ACCESS_REMOTE_WRITE) != 0) return "its region lacks REMOTE_WRITE";
  if ((missing & IBV_ACCESS_REMOTE_READ) != 0) return "its region lacks REMOTE_READ";
  if ((missing & IBV_ACCESS_REMOTE_ATOMIC) != 0) return "its region lacks REMOTE_ATOMIC";
  return missing != 0 ? "its region lacks MW_BIND" : nullptr;
}

const char* window_fault(const memory_window& window, const queue_pair& qp, std::uint64_t address,
                         std::uint64_t length, unsigned access) {
  if (window.queue_pair_number != qp.number) return "its window is bound to another queue pair";
  const bool inside = window.home->profile.enforces_window_bounds
                          ? covers(window.iova, window.length, address, length)
                          : covers(window.region->iova, window.region->length, address, length);
  if (!inside) return "the range leaves its window";
  return (access & ~window.access) != 0 ? "its window does not grant this access" : nullptr;
}

const char* binding_fault(const queue_pair& qp, std::uint32_t key, const window_binding& binding,
                          const memory_window* window, const memory_region* region) {
  if (window == nullptr || region == nullptr) return "the window or its region is gone";
  if (window->pd != qp.pd) return "the window is in another protection domain";
  if (window->region != nullptr) return "the window is still bound";
  if (number_in(key) != window->number) return "only the low 8 bits of a window's key may change";
  if (binding.length == 0) return "the range is empty";
  if (binding.length > std::uint64_t{1} << 31) return "the range is longer than 2 GiB";
  unsigned needed = IBV_ACCESS_MW_BIND;
  if ((binding.access & remote_changes) != 0) needed |= IBV_ACCESS_LOCAL_WRITE;
  return region_fault(*region, qp.pd, binding.address, binding.length, needed);
}

memory_window* bound_window(world& w, std::uint32_t key) {
  auto* window = w.find<memory_window>(number_in(key));
  const bool bound = window != nullptr && window->region != nullptr && window->bound_key == key;
  return bound ? window : nullptr;
}

void unbind(memory_window& window) {
  if (window.region != nullptr) --std::exchange(window.region, nullptr)->users;
}

std::string about_key(std::uint32_t key, std::uint64_t length, const char* fault) {
  return "key " + std::to_string(key) + " for " + std::to_string(length) + " bytes: " + fault;
}

/// Any descriptor that can be mapped will do, unless it is an attached GPU's.
gpu_range open_dma_buf(const world& w, int fd, unsigned access) {
  if (w.gpus.in_dma_buf) {
    if (gpu_range attached = w.gpus.in_dma_buf(fd); attached.bytes) return attached;
  }
  const off_t end = lseek(fd, 0, SEEK_END);
  if (end < 0) return {};
  const auto size = static_cast<std::size_t>(end);
  const int rights = PROT_READ | ((access & IBV_ACCESS_LOCAL_WRITE) != 0 ? PROT_WRITE : 0);
  void* const mapping = mmap(nullptr, size, rights, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return {};
  return {{static_cast<std::byte*>(mapping), [size](std::byte* start) { munmap(start, size); }},
          size,
          unattached_gpu};
}

/// A device's memory is not charged as locked.
memory_region& new_device_region(world& w, protection_domain& domain, gpu_range memory,
                                 std::uint64_t offset, std::size_t length, std::uint64_t iova,
                                 unsigned access) {
  auto& region = new_region(w, domain, memory.bytes.get() + offset, length, iova, access);
  region.device_memory = std::move(memory);
  ++domain.users;
  return region;
}

}  // namespace

gpu_range gpu_range_at(const world& w, std::uint64_t address) {
  return w.gpus.at_address ? w.gpus.at_address(address) : gpu_range{};
}

const memory_region* region_behind(world& w, std::uint32_t key) {
  const memory_window* const window = bound_window(w, key);
  return window != nullptr ? window->region : w.find<memory_region>(number_in(key));
}

bool is_mapped(const void* address, std::size_t length) {
  const std::size_t offset = page_offset(reinterpret_cast<std::uintptr_t>(address));
  return msync(page_of(address), offset + length, MS_ASYNC) == 0;
}

std::byte* local_bytes(world& w, const object& user, const ibv_pd* pd, const ibv_sge& entry,
                       unsigned access) {
  const auto* region = w.find<memory_region>(number_in(entry.lkey));
  const char* fault = "no region has this local key";
  if (region != nullptr && region->lkey == entry.lkey) {
    fault = region_fault(*region, pd, entry.addr, entry.length, access);
    if (fault == nullptr) return region->data + (entry.addr - region->iova);
  }
  w.violate(rule::bad_local_key, user, about_key(entry.lkey, entry.length, fault));
  return nullptr;
}

std::byte* remote_bytes(world& w, const queue_pair& responder, std::uint32_t key,
                        std::uint64_t address, std::uint64_t length, unsigned access) {
  const auto* region = w.find<memory_region>(number_in(key));
  const char* fault = "no region or bound window has this remote key";
  if ((responder.attributes.qp_access_flags & access) == 0) {
    fault = "the queue pair's access flags forbid this";
  } else if (region != nullptr && region->rkey == key) {
    fault = region_fault(*region, responder.pd, address, length, access);
    if (fault == nullptr) return region->data + (address - region->iova);
  } else if (const memory_window* window = bound_window(w, key)) {
    fault = window_fault(*window, responder, address, length, access);
    // On a card that ignores a window's bounds, the address may lie before it.
    if (fault == nullptr) return window->data + static_cast<std::ptrdiff_t>(address - window->iova);
  }
  w.violate(rule::bad_remote_key, responder, "its peer used " + about_key(key, length, fault));
  return nullptr;
}

bool bind_window(world& w, const queue_pair& qp, std::uint32_t key, const window_binding& binding) {
  auto* window = w.find<memory_window>(binding.window);
  auto* region = w.find<memory_region>(binding.region);
  if (const char* fault = binding_fault(qp, key, binding, window, region)) {
    w.violate(rule::bad_window, qp, "cannot bind " + about_key(key, binding.length, fault));
    return false;
  }
  if (qp.home->profile.window_defect == window_defect::bind_fails) return false;
  ++region->users;
  window->region = region;
  window->bound_key = key;
  window->queue_pair_number = qp.number;
  window->data = region->data + (binding.address - region->iova);
  window->iova = (binding.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : binding.address;
  window->length = binding.length;
  window->access = binding.access;
  return true;
}

bool invalidate_window(world& w, const queue_pair& qp, std::uint32_t key) {
  memory_window* window = bound_window(w, key);
  if (window == nullptr || window->queue_pair_number != qp.number) {
    w.violate(rule::bad_window, qp, "no window is bound to it with key " + std::to_string(key));
    return false;
  }
  unbind(*window);
  return true;
}

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type) {
  ibv_mw* created = nullptr;
  const int error =
      command<protection_domain>("ibv_alloc_mw", pd, [&](world& w, protection_domain& domain) {
        const profile& limits = domain.home->profile;
        if (!limits.memory_windows || limits.window_defect == window_defect::absent ||
            type != IBV_MW_TYPE_2)
          return EOPNOTSUPP;
        auto& window = w.create<memory_window>(domain.home);
        window.context = domain.context;
        window.pd = pd;
        window.type = type;
        window.rkey = window.number << 8 | static_cast<std::uint32_t>(w.below(256));
        ++domain.users;
        created = &window;
        return 0;
      });
  return null_on(error, created);
}

int free_window(ibv_mw* mw) {
  return destroy<memory_window>("ibv_dealloc_mw", mw, [](world&, memory_window& window) {
    unbind(window);
    --domain_of(window.pd).users;
  });
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  ibv_pd* created = nullptr;
  const int error = command<device_context>("ibv_alloc_pd", context, [&](world& w, object& opened) {
    created = &w.create<protection_domain>(opened.home);
    created->context = context;
    ++opened.users;
    return 0;
  });
  return null_on(error, created);
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return destroy<protection_domain>("ibv_dealloc_pd", pd, [](world&, protection_domain& domain) {
    --context_of(domain.context).users;
  });
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  ibv_mr* created = nullptr;
  const int error =
      command<protection_domain>("ibv_reg_mr", pd, [&](world& w, protection_domain& domain) {
        const auto address = reinterpret_cast<std::uintptr_t>(addr);
        if (const int invalid = check_registration(address, length, access)) return invalid;
        if (gpu_range memory = gpu_range_at(w, address); memory.bytes) {
          if (!domain.home->profile.peer_memory || length > memory.size) return EFAULT;
          created = &new_device_region(w, domain, std::move(memory), 0, length, iova, access);
          created->addr = addr;
          return 0;
        }
        auto& region = new_region(w, domain, static_cast<std::byte*>(addr), length, iova, access);
        const bool writable = (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0;
        int refusal = w.lock_memory(region, page_offset(address) + length);
        if (refusal == 0 && !can_pin(region.data, length, writable)) refusal = EFAULT;
        if (refusal != 0) {
          w.retire(region);
          return refusal;
        }
        ++domain.users;
        created = &region;
        if (const auto& costs = domain.home->profile.timing)
          w.run_for(costs->registration + costs->registration_per_page * (length / page_size()));
        return 0;
      });
  return null_on(error, created);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                        int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova,
                          int fd, int access) {
  ibv_mr* created = nullptr;
  const int error =
      command<protection_domain>("ibv_reg_dmabuf_mr", pd, [&](world& w, protection_domain& domain) {
        if (!domain.home->profile.dma_buf) return EOPNOTSUPP;
        if (const int invalid = check_registration(offset, length, access)) return invalid;
        if (fcntl(fd, F_GETFD) < 0) return EBADF;
        gpu_range memory = open_dma_buf(w, fd, access);
        if (!covers(0, memory.size, offset, length) || page_offset(iova) != page_offset(offset))
          return EINVAL;
        created = &new_device_region(w, domain, std::move(memory), offset, length, iova, access);
        created->addr = reinterpret_cast<void*>(offset);  // as libibverbs does
        return 0;
      });
  return null_on(error, created);
}

int ibv_dereg_mr(ibv_mr* mr) {
  return destroy<memory_region>("ibv_dereg_mr", mr, [](world& w, memory_region& region) {
    if (region.posted > 0) {
      w.violate(rule::region_in_use, region, "deregistered before a request on it completed");
    }
    if (region.on_device()) land_device_writes(w, *region.home, region.device_memory.gpu);
    region.device_memory = {};
    --domain_of(region.pd).users;
  });
}
