// Memory that the library locks, allocates or shares.
#include "memory/gpu/cuda_gpu.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail::cuda {
namespace {

std::span<std::byte> span_at(address start, std::size_t size) noexcept {
  return {reinterpret_cast<std::byte*>(start), size};
}

class allocated_pages final : public gpu_pages {
 public:
  explicit allocated_pages(const caller& in) noexcept : in_(in) {}
  ~allocated_pages() override {
    if (!bytes.empty()) in_.ask(in_.api.free, address_of(bytes.data()));
  }

 private:
  const caller& in_;
};

/// Memory of the virtual-memory calls. It undoes as many steps as were taken.
class mapped_pages final : public gpu_pages {
 public:
  explicit mapped_pages(const caller& in) noexcept : in_(in) {}
  ~mapped_pages() override {
    if (mapped_) in_.ask(in_.api.unmap, address_of(bytes.data()), bytes.size());
    if (!bytes.empty()) in_.ask(in_.api.unreserve, address_of(bytes.data()), bytes.size());
    if (memory_) in_.ask(in_.api.release, *memory_);
  }

  /// `obtain` writes the handle of the memory through its argument.
  template <class Obtain>
  answer map(std::size_t size, protection rights, Obtain obtain) noexcept {
    return in_.run([&] {
      allocation handle = 0;
      if (const answer obtained = obtain(&handle); !obtained) return obtained;
      memory_ = handle;
      address start = 0;
      if (const answer reserved = in_.api.reserve(&start, size, 0, 0, 0); !reserved)
        return reserved;
      bytes = span_at(start, size);
      // This refuses memory that is smaller than `size`.
      if (const answer placed = in_.api.map(start, size, 0, handle, 0); !placed) return placed;
      mapped_ = true;
      const access_rule rule{{location_type::gpu, in_.number}, rights};
      return in_.api.set_access(start, size, &rule, 1);
    });
  }

  /// On a stream of its own, so that it waits for none of the program's work.
  answer clear() noexcept {
    return in_.run([&] {
      stream own = nullptr;
      answer outcome = in_.api.stream_create(&own, stream_non_blocking);
      if (!outcome) return outcome;
      outcome = in_.api.fill(address_of(bytes.data()), 0, bytes.size(), own);
      if (outcome) outcome = in_.api.stream_synchronize(own);
      in_.api.stream_destroy(own);
      return outcome;
    });
  }

  result<void> share() noexcept {
    return assign(file, take_descriptor(in_, [&](int* fd) {
                    return in_.api.export_handle(fd, *memory_, handle_type::posix_descriptor, 0);
                  }));
  }

 private:
  const caller& in_;
  std::optional<allocation> memory_;
  bool mapped_ = false;
};

result<void> check_shared_size(std::size_t size) noexcept {
  if (size != 0 && size % huge_page_size == 0) return {};
  return failure(errc::invalid_argument, "shared GPU memory comes in multiples of 2 MiB");
}

}  // namespace

result<void> cuda_gpu::lock_pages(std::span<std::byte> whole_pages) noexcept {
  return in_.check(in_.ask(in_.api.host_register, whole_pages.data(), whole_pages.size(),
                           host_register_portable));
}

void cuda_gpu::unlock_pages(std::span<std::byte> whole_pages) noexcept {
  in_.ask(in_.api.host_unregister, whole_pages.data());
}

result<std::unique_ptr<gpu_pages>> cuda_gpu::allocate(std::size_t size) noexcept {
  return or_out_of_memory([&]() -> result<std::unique_ptr<gpu_pages>> {
    auto made = std::make_unique<allocated_pages>(in_);
    if (size == 0) return made;
    address start = 0;
    if (const answer got = in_.ask(in_.api.allocate, &start, size); !got) return in_.failed(got);
    made->bytes = span_at(start, size);
    return made;
  });
}

result<std::unique_ptr<gpu_pages>> cuda_gpu::allocate_shared(std::size_t size) noexcept {
  if (const auto fits = check_shared_size(size); !fits) return failure(fits.error());
  return or_out_of_memory([&]() -> result<std::unique_ptr<gpu_pages>> {
    const allocation_properties wanted{.type = allocation_type::pinned,
                                       .handle_types = handle_type::posix_descriptor,
                                       .where = {location_type::gpu, in_.number}};
    auto made = std::make_unique<mapped_pages>(in_);
    answer outcome = made->map(size, protection::read_write, [&](allocation* handle) {
      return in_.api.create(handle, size, &wanted, 0);
    });
    if (outcome) outcome = made->clear();
    if (!outcome) return in_.failed(outcome);
    if (const auto shared = made->share(); !shared) return failure(shared.error());
    return made;
  });
}

result<std::unique_ptr<gpu_pages>> cuda_gpu::map_shared(const descriptor& file,
                                                        std::size_t size) noexcept {
  if (const auto fits = check_shared_size(size); !fits) return failure(fits.error());
  return or_out_of_memory([&]() -> result<std::unique_ptr<gpu_pages>> {
    auto made = std::make_unique<mapped_pages>(in_);
    const answer outcome = made->map(size, protection::read, [&](allocation* handle) {
      // The descriptor itself goes in the pointer. The driver refuses one that it did not export.
      void* const number = reinterpret_cast<void*>(static_cast<std::intptr_t>(file.get()));
      return in_.api.import_handle(handle, number, handle_type::posix_descriptor);
    });
    if (!outcome) return in_.failed(outcome);
    return made;
  });
}

}  // namespace rdmio::detail::cuda
