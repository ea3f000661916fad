// What holds on the fake driver and on NVIDIA's alike.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "gpu/driver_fixture.hpp"
#include "memory/pages.hpp"

namespace rdmio::test {
namespace {

using detail::descriptor;
using detail::gpu;
using detail::gpu_copy;
using gpu_driver = driver_fixture;

std::span<std::byte> at(cuda::address start, std::size_t size) {
  return {reinterpret_cast<std::byte*>(start), size};
}

TEST_F(gpu_driver, describes_its_gpus) {
  const int count = gpu::count().value();
  EXPECT_EQ(gpu::open(0).value(), &gpu_);
  EXPECT_EQ(gpu_.facts().number, 0);
  EXPECT_NE(gpu_.facts().name, "");
  const std::string& pci = gpu_.facts().pci_address;
  EXPECT_EQ(pci.size(), 12U) << pci;
  EXPECT_EQ(pci.find_first_not_of("0123456789abcdef:."), std::string::npos) << pci;
  EXPECT_FAILS(gpu::open(count), errc::no_device, "GPU " + std::to_string(count));
  EXPECT_FAILS(gpu::open(-1), errc::no_device);
}

TEST_F(gpu_driver, the_hosts_memory_is_no_gpus_even_if_locked) {
  const auto locked = detail::pages::allocate(65536).value();
  EXPECT_EQ(gpu::find(locked.bytes()).value(), nullptr);
  ASSERT_OK(gpu_.lock_pages(locked.bytes()));
  EXPECT_EQ(gpu::find(locked.bytes()).value(), nullptr);
  EXPECT_EQ(locate(locked.bytes().data()).value().gpu, std::nullopt);
  gpu_.unlock_pages(locked.bytes());
  as_program([&] {
    void* pinned = nullptr;
    must(api_.allocate_host(&pinned, 4096, 0));
    EXPECT_EQ(locate(pinned).value().gpu, std::nullopt);
    must(api_.free_host(pinned));
  });
  EXPECT_EQ(locate(nullptr).value().gpu, std::nullopt);
  EXPECT_EQ(gpu::find({}).value(), nullptr);
}

TEST_F(gpu_driver, finds_an_allocation_and_its_slices_but_nothing_longer) {
  const auto memory = gpu_.allocate(granule).value();
  const auto all = memory->bytes;
  EXPECT_EQ(gpu::find(all).value(), &gpu_);
  EXPECT_EQ(gpu::find(all.subspan(1001, 77)).value(), &gpu_);
  EXPECT_EQ(gpu::find(all.first(0)).value(), &gpu_);
  EXPECT_EQ(locate(&all.back()).value().gpu, 0);
  EXPECT_FAILS(gpu::find({all.data() + 1, granule}), errc::invalid_argument, "runs past");
}

TEST_F(gpu_driver, finds_a_pools_memory) {
  cuda::address start = 0;
  as_program([&] {
    must(api_.allocate_from_pool(&start, 100000, nullptr));
    must(api_.context_synchronize());
  });
  EXPECT_EQ(gpu::find(at(start, 100000)).value(), &gpu_);
  put(at(start, 100000), pattern(100000));
  EXPECT_TRUE(is_pattern(get(at(start, 100000)), 100000));
  as_program([&] { must(api_.free(start)); });
}

TEST_F(gpu_driver, managed_memory_is_a_gpus_but_not_for_cards) {
  cuda::address start = 0;
  as_program([&] { must(api_.allocate_managed(&start, granule, cuda::attach_global)); });
  EXPECT_EQ(gpu::find(at(start + 8, granule - 8)).value(), &gpu_);
  EXPECT_FAILS(gpu::find(at(start, granule + 1)), errc::invalid_argument);
  EXPECT_FAILS(gpu_.prepare_for_card(at(start, granule)), errc::unsupported, "managed");
  as_program([&] { must(api_.free(start)); });
}

TEST_F(gpu_driver, a_range_may_span_mappings_but_not_a_hole) {
  cuda::address start = 0;
  const cuda::location here{cuda::location_type::gpu, 0};
  must(api_.reserve(&start, 4 * granule, 0, 0, 0));
  for (const std::size_t index : {0, 1, 3}) {
    const cuda::allocation_properties wanted{.type = cuda::allocation_type::pinned, .where = here};
    const cuda::access_rule rule{here, cuda::protection::read_write};
    cuda::allocation handle = 0;
    must(api_.create(&handle, granule, &wanted, 0));
    must(api_.map(start + index * granule, granule, 0, handle, 0));
    must(api_.set_access(start + index * granule, granule, &rule, 1));
    must(api_.release(handle));
  }
  const auto across = at(start + granule - 500, 1000);
  EXPECT_EQ(gpu::find(at(start, 2 * granule)).value(), &gpu_);
  EXPECT_FAILS(gpu::find(at(start, 4 * granule)), errc::invalid_argument, "after 4 MiB");
  std::string text = pattern(1000);
  copy({{{across.data(), bytes_of(text), 900}, {&across[900], bytes_of(text) + 900, 100}}});
  EXPECT_EQ(get(across), text);
  const auto prepared = gpu_.prepare_for_card(across);
  EXPECT_TRUE(prepared || prepared.error() == errc::unsupported);
  for (const std::size_t index : {0, 1, 3}) must(api_.unmap(start + index * granule, granule));
  must(api_.unreserve(start, 4 * granule));
}

TEST_F(gpu_driver, each_context_is_a_gpu_and_the_current_one_stays) {
  cuda::context own = nullptr;
  cuda::context current = nullptr;
  cuda::address start = 0;
  cuda::stream work = nullptr;
  must(api_.context_create(&own, 0, 0));
  must(api_.allocate(&start, 4096));
  must(api_.stream_create(&work, 0));
  gpu* const other = gpu::find(at(start, 4096)).value();
  EXPECT_NE(other, &gpu_);
  EXPECT_EQ(gpu::find(at(start, 1)).value(), other);
  EXPECT_OK(wait_until_passed(*gpu_.record(work).value()));
  must(api_.context_get(&current));
  EXPECT_EQ(current, own);
  must(api_.stream_destroy(work));
  must(api_.free(start));
  must(api_.context_pop(&current));
  EXPECT_OK(other->record(std::nullopt));
  must(api_.context_get(&current));
  EXPECT_EQ(current, nullptr);
}

TEST_F(gpu_driver, copies_batches_from_locked_and_pageable_memory) {
  constexpr std::size_t block = 1024;
  constexpr std::size_t blocks = 512;
  const auto memory = gpu_.allocate(blocks * block).value();
  const auto locked = detail::pages::allocate(blocks * block).value();
  ASSERT_OK(gpu_.lock_pages(locked.bytes()));
  std::string text = pattern(blocks * block);
  std::vector<gpu_copy> in{{memory->bytes.data(), bytes_of(text), 0}};
  std::vector<gpu_copy> out;
  for (std::size_t index = 0; index < blocks; ++index) {
    std::byte* const scattered = &memory->bytes[index * 7 % blocks * block];
    in.push_back({scattered, bytes_of(text) + index * block, block});
    out.push_back({&locked.bytes()[index * block], scattered, block});
  }
  const auto own = gpu_.open_stream().value();
  ASSERT_OK(own->start(in));
  ASSERT_OK(own->start(out));
  EXPECT_OK(wait_until_passed(*own->start({}).value()));
  EXPECT_TRUE(detail::as_text(locked.bytes()) == text);
  gpu_.unlock_pages(locked.bytes());
}

TEST_F(gpu_driver, an_event_follows_the_programs_work) {
  const auto memory = gpu_.allocate(4 * granule).value();
  cuda::stream own = nullptr;
  as_program([&] { must(api_.stream_create(&own, cuda::stream_non_blocking)); });
  unsigned char byte = 'a';
  for (const auto id :
       {0UL, cuda::legacy_stream, cuda::per_thread_stream, reinterpret_cast<std::uintptr_t>(own)}) {
    const auto work = reinterpret_cast<cuda::stream>(id);
    for (const auto scope : {std::optional<void*>(work), std::optional<void*>()}) {
      as_program([&] {
        must(api_.fill(cuda::address_of(memory->bytes.data()), ++byte, 4 * granule, work));
      });
      ASSERT_OK(wait_until_passed(*gpu_.record(scope).value()));
      EXPECT_EQ(get(memory->bytes.last(4)), std::string(4, static_cast<char>(byte)));
    }
  }
  as_program([&] { must(api_.stream_destroy(own)); });
}

TEST_F(gpu_driver, spares_a_graph_that_the_program_is_capturing) {
  const auto memory = gpu_.allocate(4096).value();
  as_program([&] {
    cuda::stream capturing = nullptr;
    cuda::graph captured = nullptr;
    must(api_.stream_create(&capturing, cuda::stream_non_blocking));
    must(api_.begin_capture(capturing, cuda::capture_mode::global));
    std::jthread([&] {
      put(memory->bytes, pattern(4096));
      EXPECT_TRUE(is_pattern(get(memory->bytes), 4096));
    }).join();
    EXPECT_FAILS(gpu_.record(capturing), errc::invalid_argument, "capturing");
    EXPECT_TRUE(api_.end_capture(capturing, &captured));
    must(api_.stream_destroy(capturing));
  });
}

TEST_F(gpu_driver, says_that_it_is_out_of_memory) {
  EXPECT_FAILS(gpu_.allocate(std::size_t{1} << 42), errc::no_resources,
               "GPU 0 is out of memory: cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY (out of");
}

TEST_F(gpu_driver, exports_whole_pages_or_says_that_it_cannot) {
  for (const std::size_t size : {std::size_t{65536}, granule}) {
    const auto memory = gpu_.allocate(size).value();
    const auto slice = memory->bytes.subspan(size / 2 + 1);
    if (const auto prepared = gpu_.prepare_for_card(slice); !prepared) {
      EXPECT_FAILS(prepared, errc::unsupported);
    } else if (const auto exported = gpu_.export_dmabuf(slice); !exported) {
      EXPECT_FAILS(exported, errc::unsupported);
    } else {
      EXPECT_EQ(exported->offset, cuda::address_of(slice.data()) % detail::page_size());
      EXPECT_EQ(::fcntl(exported->file.get(), F_GETFD), FD_CLOEXEC);
    }
  }
  if (gpu_.facts().can_flush_card_writes) {
    EXPECT_OK(gpu_.flush_card_writes());
  }
}

TEST_F(gpu_driver, shared_memory_starts_as_zeros_and_outlasts_its_maker) {
  auto made = gpu_.allocate_shared(granule).value();
  EXPECT_TRUE(get(made->bytes) == std::string(granule, '\0'));
  const auto mapped = gpu_.map_shared(made->file, granule).value();
  put(made->bytes, pattern(granule));
  made.reset();
  EXPECT_EQ(gpu::find(mapped->bytes).value(), &gpu_);
  EXPECT_TRUE(is_pattern(get(mapped->bytes), granule));
}

TEST_F(gpu_driver, another_process_maps_shared_memory) {
  // The child runs this case afresh, and inherits the variable and the descriptor.
  constexpr const char* variable = "RDMIO_TEST_SHARED_FILE";
  std::unique_ptr<detail::gpu_pages> made;
  if (std::getenv(variable) == nullptr) {
    made = gpu_.allocate_shared(granule).value();
    put(made->bytes, pattern(granule));
  }
  const descriptor inherited(made ? ::dup(made->file.get()) : std::stoi(std::getenv(variable)));
  ::setenv(variable, std::to_string(inherited.get()).c_str(), 1);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      ::_exit(!is_pattern(get(gpu_.map_shared(inherited, granule).value()->bytes), granule)),
      testing::ExitedWithCode(0), "");
  ::unsetenv(variable);
}

TEST_F(gpu_driver, refuses_to_map_what_is_too_small_or_no_gpus) {
  const auto made = gpu_.allocate_shared(granule).value();
  EXPECT_FALSE(gpu_.map_shared(made->file, 2 * granule));
  EXPECT_FAILS(gpu_.map_shared(made->file, 4096), errc::invalid_argument, "2 MiB");
  EXPECT_FAILS(gpu_.allocate_shared(0), errc::invalid_argument, "2 MiB");
  const descriptor plain(::memfd_create("plain", MFD_CLOEXEC));
  ASSERT_EQ(::ftruncate(plain.get(), granule), 0);
  EXPECT_FALSE(gpu_.map_shared(plain, granule));
  EXPECT_FALSE(gpu_.map_shared(descriptor(::open("/dev/null", O_RDONLY | O_CLOEXEC)), granule));
  EXPECT_FALSE(gpu_.map_shared(descriptor(), granule));
  EXPECT_OK(gpu_.map_shared(made->file, granule));
}

TEST_F(gpu_driver, a_forked_child_has_no_gpu_and_harms_none) {
  auto memory = gpu_.allocate_shared(granule).value();
  const pid_t child = ::fork();
  if (child == 0) {
    const bool none = !locate(memory->bytes.data()).value().gpu &&
                      gpu::find(memory->bytes) == nullptr && !gpu::open(0) &&
                      !gpu_.record(std::nullopt);
    memory.reset();
    ::_exit(none ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(get(memory->bytes.first(2)), std::string(2, '\0'));
}

}  // namespace
}  // namespace rdmio::test
