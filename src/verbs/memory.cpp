#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/memory_window.hpp>
#include <rdmio/verbs/protection_domain.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <cerrno>
#include <fstream>

#include "base/text.hpp"
#include "verbs/failures.hpp"
#include "verbs/ownership.hpp"

namespace rdmio::verbs {

using namespace detail;

namespace {

unsigned with_implied_access(unsigned access) {
  const bool peer_writes = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  return peer_writes ? access | IBV_ACCESS_LOCAL_WRITE : access;
}

result<> check_registration(const protection_domain& domain, std::size_t size) {
  constexpr std::string_view doing = "cannot register memory";
  if (!domain) return empty_parent(doing, "protection domain");
  if (size == 0) return explained(errc::invalid_argument, doing, "a region needs at least 1 byte");
  return {};
}

/// Whether the processor may read all of the bytes, or write them.
bool is_mapped(std::span<const std::byte> bytes, bool for_writing) {
  auto reached = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t wanted_end = reached + bytes.size();
  std::ifstream mappings("/proc/self/maps");
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; std::getline(mappings >> std::hex >> start >> dash >> end, rest);) {
    if (start <= reached && reached < end && rest.starts_with(for_writing ? " rw" : " r"))
      reached = end;
  }
  return reached >= wanted_end;
}

result<> post_alone(ibv_qp* pair, ibv_send_wr& request) {
  ibv_send_wr* refused = nullptr;
  const int status = ibv_post_send(pair, &request, &refused);
  return post_outcome<ibv_send_wr>(status, request, refused, nullptr);
}

}  // namespace

result<protection_domain> protection_domain::create(const device& parent) {
  constexpr std::string_view doing = "cannot create a protection domain";
  if (!parent) return empty_parent(doing, "device");
  errno = 0;
  ibv_pd* domain = ibv_alloc_pd(parent.native());
  if (domain == nullptr) return device_failure(errno, doing);
  return protection_domain(domain, adopt(domain, ibv_dealloc_pd, share(parent)));
}

memory_region::memory_region(const protection_domain& domain, ibv_mr* region, std::uint64_t address)
    : owner(region, adopt(region, ibv_dereg_mr, share(domain))), address_(address) {}

result<memory_region> memory_region::create(const protection_domain& domain,
                                            std::span<const std::byte> bytes, unsigned access) {
  if (auto valid = check_registration(domain, bytes.size()); !valid) {
    return std::unexpected(valid.error());
  }
  auto* start = const_cast<std::byte*>(bytes.data());
  const unsigned full_access = with_implied_access(access);
  errno = 0;
  if (ibv_mr* region = ibv_reg_mr(domain.native(), start, bytes.size(), full_access)) {
    return memory_region(domain, region, reinterpret_cast<std::uintptr_t>(start));
  }
  const int number = errno;
  const std::string doing = "cannot register " + format_size(bytes.size());
  if (number != EFAULT) return pinning_failure(number, doing, bytes.size());
  constexpr unsigned pins_for_writing = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
  if (is_mapped(bytes, (full_access & pins_for_writing) != 0)) {
    return explained(errc::unsupported, doing,
                     "the kernel does not pin such pages for a card (a shared mapping of a disk "
                     "file can be pinned only for reading)",
                     number);
  }
  return explained(errc::invalid_argument, doing,
                   "the memory is not mapped, or is read-only and write access was asked for",
                   number);
}

result<memory_region> memory_region::create_from_dmabuf(const protection_domain& domain, int fd,
                                                        std::uint64_t offset, std::size_t size,
                                                        std::uint64_t address, unsigned access) {
  if (auto valid = check_registration(domain, size); !valid) return std::unexpected(valid.error());
  errno = 0;
  if (ibv_mr* region = ibv_reg_dmabuf_mr(domain.native(), offset, size, address, fd,
                                         static_cast<int>(with_implied_access(access)))) {
    return memory_region(domain, region, address);
  }
  const int number = errno;
  return device_failure(number, "cannot register " + format_size(size) + " of a dma-buf");
}

result<memory_window> memory_window::create(const queue_pair& pair, const memory_region& region) {
  constexpr std::string_view doing = "cannot create a memory window";
  if (!pair) return empty_parent(doing, "queue pair");
  if (!region) return empty_parent(doing, "memory region");
  if (pair.native()->pd != region.native()->pd) {
    return explained(errc::invalid_argument, doing,
                     "the queue pair and the region are in different protection domains");
  }
  errno = 0;
  ibv_mw* handle = ibv_alloc_mw(region.native()->pd, IBV_MW_TYPE_2);
  if (handle == nullptr) return device_failure(errno, doing);

  memory_window window(handle, adopt(handle, ibv_dealloc_mw, share(pair), share(region)));
  window.region_ = region.native();
  window.region_address_ = region.address();
  window.pair_ = pair.native();
  return window;
}

result<memory_window> memory_window::create(const queue_pair& pair) {
  constexpr std::string_view doing = "cannot create a memory window";
  if (!pair) return empty_parent(doing, "queue pair");
  errno = 0;
  ibv_mw* handle = ibv_alloc_mw(pair.native()->pd, IBV_MW_TYPE_2);
  if (handle == nullptr) return device_failure(errno, doing);
  memory_window window(handle, adopt(handle, ibv_dealloc_mw, share(pair)));
  window.pair_ = pair.native();
  return window;
}

result<> memory_window::bind(std::uint64_t id, const memory_region& region, std::size_t offset,
                             std::size_t size, unsigned access, unsigned flags) {
  if (!region) return empty_parent("cannot bind a memory window", "memory region");
  ibv_mr* const own = std::exchange(region_, region.native());
  const std::uint64_t own_address = std::exchange(region_address_, region.address());
  auto posted = bind(id, offset, size, access, flags);
  region_ = own;
  region_address_ = own_address;
  return posted;
}

result<> memory_window::bind(std::uint64_t id, std::size_t offset, std::size_t size,
                             unsigned access, unsigned flags) {
  if (region_ == nullptr) return empty_parent("cannot bind a memory window", "memory region");
  if (size == 0 || offset > region_->length || size > region_->length - offset) {
    return explained(errc::invalid_argument, "cannot bind a memory window",
                     format_size(size) + " at offset " + std::to_string(offset) +
                         " is empty or outside its region of " + format_size(region_->length));
  }
  ibv_send_wr request = send_request(id, {}, flags);
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw.mw = native();
  request.bind_mw.rkey = ibv_inc_rkey(native()->rkey);
  request.bind_mw.bind_info = {
      .mr = region_, .addr = region_address_ + offset, .length = size, .mw_access_flags = access};
  if (auto posted = post_alone(pair_, request); !posted) return posted;

  // The driver names the window by this field in the next bind, but does not update it.
  native()->rkey = request.bind_mw.rkey;
  address_ = request.bind_mw.bind_info.addr;
  return {};
}

result<> memory_window::invalidate(std::uint64_t id, unsigned flags) {
  ibv_send_wr request = send_request(id, {}, flags);
  request.opcode = IBV_WR_LOCAL_INV;
  request.invalidate_rkey = native()->rkey;
  return post_alone(pair_, request);
}

}  // namespace rdmio::verbs
