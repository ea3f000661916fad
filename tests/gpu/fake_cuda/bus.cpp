// GPUDirect RDMA: dma-bufs, flushes, and the bytes that a card reaches.
#include "gpu/fake_cuda/bus.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

/// All that a dma-buf's file holds. It has a meaning only in the process that exported it.
struct dma_buf_record {
  static constexpr std::uint64_t expected = 0x6675622d656b6166;

  std::uint64_t magic = 0;
  address first_byte = 0;
  /// The first page may start before the allocation.
  std::size_t lead = 0;
  std::size_t size = 0;
};

/// It has its own mutex, since the handler takes the simulator's, under which the fake is called.
struct flush_hook {
  std::mutex mutex;
  std::function<void(int)> handler;
};

flush_hook& the_flush_hook() {
  static auto* const made = new flush_hook;
  return *made;
}

/// Its size is 0 for device memory that no card may use.
bus_range reach(machine& m, address start) {
  auto* const found = range_holding(m, start);
  const auto* mapped = found != nullptr ? mapping_holding(found->second, start) : nullptr;
  if (mapped == nullptr) return {};
  address_range& range = found->second;
  const int gpu = mapped->second.memory->gpu;
  address end = start;
  for (; mapped != nullptr; mapped = mapping_holding(range, end)) {
    const physical_memory& memory = *mapped->second.memory;
    if (!memory.rdma_capable || memory.gpu != gpu || m.now.of_gpu[gpu].rdma == 0) break;
    end = mapped->first + mapped->second.size;
  }
  const fixed_traits& traits = range.owner != nullptr ? range.owner->traits : m.now.of_gpu[gpu];
  return {{range.storage, range.storage.get() + (start - found->first)},
          end - start,
          gpu,
          traits.ordering >= static_cast<long>(write_scope::owner)};
}

status export_pages(machine& m, int* fd, address start, std::size_t size) {
  const std::size_t page = ::getpagesize();
  if (start % page != 0 || size % page != 0 || size == 0)
    misuse("a dma-buf's address and size must be aligned to the host's pages");
  address first_byte = start;
  if (const auto inside = m.ranges.lower_bound(start);
      inside != m.ranges.end() && inside->first < start + page)
    first_byte = inside->first;
  const bus_range memory = reach(m, first_byte);
  if (memory.size == 0 || first_byte + memory.size <= start + size - page)
    return status::invalid_value;
  if (m.now.of_gpu[memory.gpu].dma_buf == 0) return status::not_supported;
  const dma_buf_record record{dma_buf_record::expected, first_byte, first_byte - start, size};
  *fd = ::memfd_create("fake dma-buf", 0);
  return ::write(*fd, &record, sizeof record) > 0 ? status::success : unknown_error;
}

}  // namespace

bus_range range_at(std::uint64_t start) {
  if (!is_initialised()) return {};
  const session s;
  return reach(s.m, start);
}

bus_range range_in(int dma_buf) {
  dma_buf_record record;
  if (::pread(dma_buf, &record, sizeof record, 0) != sizeof record ||
      record.magic != dma_buf_record::expected)
    return {};
  bus_range found = range_at(record.first_byte);
  if (!found.bytes) misuse("the memory of a dma-buf was freed before a card registered it");
  found.bytes = {found.bytes, found.bytes.get() - record.lead};
  found.size = record.size;
  return found;
}

void on_flush(std::function<void(int)> handler) {
  const std::scoped_lock lock(the_flush_hook().mutex);
  the_flush_hook().handler = std::move(handler);
}

extern "C" {

status cuMemGetHandleForAddressRange(void* out, address start, std::size_t size,
                                     range_handle_type type, unsigned long long flags) {
  const auto body = [&](driver_call& call) {
    if (type != range_handle_type::dma_buf || flags != 0) return status::invalid_value;
    return export_pages(call.m, static_cast<int*>(out), start, size);
  };
  return enter(__func__, needs_context | may_block, body, 11070);
}

status cuFlushGPUDirectRDMAWrites(flush_target /*target*/, write_scope /*scope*/) {
  return enter(__func__, needs_context, [](driver_call& call) {
    if ((call.current->traits.flush & flush_option_host) == 0) return status::not_supported;
    call.lock.unlock();
    const std::scoped_lock lock(the_flush_hook().mutex);
    if (the_flush_hook().handler) the_flush_hook().handler(call.current->gpu);
    return status::success;
  });
}

}  // extern "C"
}  // namespace fake_cuda
