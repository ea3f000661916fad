// Which GPU an address belongs to, and what a card needs of it.
#include "memory/gpu/cuda_gpu.hpp"

#include <algorithm>
#include <list>

#include "base/text.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail::cuda {
namespace {

struct pointer_facts {
  bool on_gpu() const noexcept { return type == memory_type::gpu || managed != 0; }
  /// Managed memory may name the processor, as -1.
  int number() const noexcept { return std::max(ordinal, 0); }

  memory_type type = memory_type::host;
  unsigned managed = 0;
  int ordinal = 0;
  /// Null for a pool's memory, and for a mapping of the virtual-memory calls.
  context owner = nullptr;
  /// The allocation, or all the addresses that were reserved for mappings.
  address range_start = 0;
  std::size_t range_size = 0;
};

/// It needs no context.
result<pointer_facts> describe(const driver& api, address at) noexcept {
  pointer_facts found;
  std::array asked{pointer_attribute::memory_type,    pointer_attribute::is_managed,
                   pointer_attribute::device_ordinal, pointer_attribute::owning_context,
                   pointer_attribute::range_start,    pointer_attribute::range_size};
  std::array<void*, asked.size()> places{&found.type,        &found.managed,
                                         &found.ordinal,     static_cast<void*>(&found.owner),
                                         &found.range_start, &found.range_size};
  const answer outcome = api.pointer_attributes(asked.size(), asked.data(), places.data(), at);
  switch (outcome.code) {
    case status::success: return found;
    // The driver does not know the address, or no GPU is in use.
    case status::invalid_value:
    case status::invalid_context:
    case status::not_initialized:
    case status::deinitialized:
    case status::stub_library:
    case status::no_device: return pointer_facts{};
    default: return failure(api.explain(outcome, std::nullopt));
  }
}

/// An attribute that the driver is too old to know is 0.
answer read_attribute(const driver& api, device unit, device_attribute which, int& value) noexcept {
  value = 0;
  const answer outcome = api.device_get_attribute(&value, which, unit);
  return outcome.code == status::invalid_value ? answer{} : outcome;
}

result<gpu_facts> read_facts(const driver& api, device unit, int number) {
  std::array<char, 256> name{};
  std::array<char, 32> pci_address{};
  int ordering = 0;
  int flushes = 0;
  answer outcome = api.device_name(name.data(), name.size() - 1, unit);
  if (outcome) outcome = api.device_pci_address(pci_address.data(), pci_address.size() - 1, unit);
  if (outcome)
    outcome = read_attribute(api, unit, device_attribute::rdma_writes_ordering, ordering);
  if (outcome) outcome = read_attribute(api, unit, device_attribute::rdma_flush_options, flushes);
  if (!outcome) return failure(api.explain(outcome, number));
  return gpu_facts{.number = number,
                   .name = name.data(),
                   .pci_address = lower_case(pci_address.data()),
                   .orders_card_writes = ordering >= static_cast<int>(write_scope::owner),
                   .can_flush_card_writes = (flushes & flush_option_host) != 0};
}

struct open_contexts {
  std::mutex mutex;
  std::list<cuda_gpu> all;
};

result<cuda_gpu*> gpu_for(const driver& api, context handle, int number) noexcept {
  auto& known = process_wide<open_contexts>();
  const std::scoped_lock lock(known.mutex);
  for (cuda_gpu& each : known.all) {
    if (each.calls().handle == handle && each.calls().number == number) return &each;
  }
  return or_out_of_memory([&]() -> result<cuda_gpu*> {
    device unit = 0;
    if (const answer got = api.device_get(&unit, number); !got)
      return failure(api.explain(got, number));
    auto facts = read_facts(api, unit, number);
    if (!facts) return failure(facts.error());
    return &known.all.emplace_back(caller{api, handle, number}, unit, std::move(*facts));
  });
}

/// Retains it each time, which revives one that the program has reset. One reference is kept.
result<cuda_gpu*> primary_gpu(const driver& api, int number) noexcept {
  device unit = 0;
  context handle = nullptr;
  answer outcome = api.device_get(&unit, number);
  if (outcome) outcome = api.primary_retain(&handle, unit);
  if (!outcome) return failure(api.explain(outcome, number));
  auto found = gpu_for(api, handle, number);
  if (!found || (*found)->retained.exchange(true)) api.primary_release(unit);
  return found;
}

/// Where the allocation or mapping that holds `at` ends. It is `at` if nothing is mapped there.
result<address> end_of_piece(const caller& in, const pointer_facts& piece, address at) noexcept {
  if (piece.managed != 0) return piece.range_start + piece.range_size;
  address start = 0;
  std::size_t size = 0;
  const answer outcome = in.ask(in.api.address_range, &start, &size, at);
  if (outcome) return start + size;
  if (outcome.code == status::not_found || outcome.code == status::invalid_value) return at;
  return in.failed(outcome);
}

/// A range may cross from one mapping into the next, but not from one allocation into another.
bool continues(const pointer_facts& first, const pointer_facts& next) noexcept {
  return next.on_gpu() && next.ordinal == first.ordinal && next.owner == first.owner &&
         (first.owner == nullptr || next.range_start == first.range_start);
}

result<void> check_extent(const caller& in, const pointer_facts& first, byte_view bytes) noexcept {
  const address start = address_of(bytes.data());
  address reached = start;
  for (pointer_facts piece = first; continues(first, piece);) {
    const auto end = end_of_piece(in, piece, reached);
    if (!end) return failure(end.error());
    if (*end <= reached) break;
    reached = *end;
    if (reached - start >= bytes.size()) return {};
    if (auto next = assign(piece, describe(in.api, reached)); !next) return next;
  }
  return failure(worded(errc::invalid_argument, [&] {
    return "the range of " + format_size(bytes.size()) + " runs past its allocation on GPU " +
           std::to_string(in.number) + ", which ends after " + format_size(reached - start);
  }));
}

}  // namespace

std::unexpected<error> cuda_gpu::refusal(const char* why) const noexcept {
  return failure(
      worded(errc::unsupported, [&] { return "GPU " + std::to_string(in_.number) + why; }));
}

result<void> cuda_gpu::require(device_attribute feature, const char* otherwise) const noexcept {
  int supported = 0;
  if (const answer read = read_attribute(in_.api, device_, feature, supported); !read)
    return in_.failed(read);
  if (supported == 0) return refusal(otherwise);
  return {};
}

result<void> cuda_gpu::prepare_for_card(byte_view bytes) noexcept {
  const address start = address_of(bytes.data());
  const auto memory = describe(in_.api, start);
  if (!memory) return failure(memory.error());
  if (memory->managed != 0) return refusal(": a card cannot register managed memory, which moves");
  if (auto able = require(device_attribute::rdma_supported, " does not support GPUDirect RDMA");
      !able)
    return able;
  if (!facts_.orders_card_writes && !facts_.can_flush_card_writes)
    return refusal(" neither orders a card's writes with its kernels, nor can flush them");
  // Or else the program's cudaMemcpy may return before its bytes have arrived. Pools and mappings
  // do not take the setting.
  const unsigned on = 1;
  const answer set =
      in_.ask(in_.api.pointer_set_attribute, &on, pointer_attribute::sync_memops, start);
  if (set.code == status::not_supported || memory->owner == nullptr) return {};
  return in_.check(set);
}

result<exported_range> cuda_gpu::export_dmabuf(byte_view bytes) noexcept {
  const auto able = require(device_attribute::dma_buf_supported,
                            " exports no dma-buf: that needs NVIDIA's open kernel modules");
  if (!able) return failure(able.error());
  const address start = address_of(bytes.data());
  const std::size_t lead = start % page_size();
  auto file = take_descriptor(in_, [&](int* fd) {
    return in_.api.export_range(fd, start - lead, round_up(lead + bytes.size(), page_size()),
                                range_handle_type::dma_buf, 0);
  });
  if (!file) return failure(file.error());
  return exported_range{std::move(*file), lead};
}

result<void> cuda_gpu::flush_card_writes() noexcept {
  if (facts_.orders_card_writes) return {};
  return in_.check(
      in_.ask(in_.api.flush_rdma_writes, flush_target::current_context, write_scope::owner));
}

}  // namespace rdmio::detail::cuda

namespace rdmio::detail {

result<gpu*> gpu::find(byte_view bytes) noexcept {
  const cuda::driver* const api = cuda::driver::if_loaded();
  if (api == nullptr || bytes.data() == nullptr) return nullptr;
  const auto first = cuda::describe(*api, cuda::address_of(bytes.data()));
  if (!first) return failure(first.error());
  if (!first->on_gpu()) return nullptr;
  const auto found = first->owner != nullptr ? cuda::gpu_for(*api, first->owner, first->number())
                                             : cuda::primary_gpu(*api, first->number());
  if (!found) return failure(found.error());
  if (const auto inside = cuda::check_extent((*found)->calls(), *first, bytes); !inside)
    return failure(inside.error());
  return *found;
}

result<gpu*> gpu::of_stream(void* stream) noexcept {
  const cuda::driver* const api = cuda::driver::if_loaded();
  if (api == nullptr) return nullptr;
  cuda::caller owner{*api, nullptr, 0};
  cuda::answer outcome = api->stream_context(static_cast<cuda::stream>(stream), &owner.handle);
  if (outcome.code == cuda::status::not_initialized) return nullptr;
  if (outcome.code == cuda::status::invalid_context) {
    return failure(
        errc::invalid_argument,
        "a default stream is that of the thread's current GPU, and this thread has none");
  }
  // A device's handle is its number.
  if (outcome) outcome = owner.ask(api->context_device, &owner.number);
  if (!outcome) return failure(api->explain(outcome, std::nullopt));
  return cuda::gpu_for(*api, owner.handle, owner.number);
}

result<int> gpu::count() noexcept {
  const auto api = cuda::driver::load();
  if (!api) return failure(api.error());
  int gpus = 0;
  if (const cuda::answer counted = (*api)->device_count(&gpus); !counted)
    return failure((*api)->explain(counted, std::nullopt));
  return gpus;
}

result<gpu*> gpu::open(int number) noexcept {
  const auto api = cuda::driver::load();
  if (!api) return failure(api.error());
  return cuda::primary_gpu(**api, number);
}

}  // namespace rdmio::detail

rdmio::result<rdmio::memory_location> rdmio::locate(const void* address) noexcept {
  namespace cuda = detail::cuda;
  const cuda::driver* const api = cuda::driver::if_loaded();
  if (api == nullptr) return {};
  const auto found = cuda::describe(*api, cuda::address_of(address));
  if (!found) return detail::failure(found.error());
  return memory_location{found->on_gpu() ? std::optional(found->number()) : std::nullopt};
}
