#pragma once

#include <fcntl.h>

#include <atomic>
#include <mutex>

#include "memory/gpu/cuda_caller.hpp"
#include "memory/gpu/gpu.hpp"

namespace rdmio::detail::cuda {

/// One CUDA context. Its events and copies are in cuda_streams.cpp, and the memory that it
/// allocates in cuda_pages.cpp.
class cuda_gpu final : public gpu {
 public:
  cuda_gpu(const caller& in, device unit, gpu_facts facts) noexcept
      : in_(in), device_(unit), facts_(std::move(facts)) {}

  const caller& calls() const noexcept { return in_; }
  const gpu_facts& facts() const noexcept override { return facts_; }

  result<std::unique_ptr<gpu_event>> record(std::optional<void*> work) noexcept override;
  result<void> flush_card_writes() noexcept override;
  result<std::unique_ptr<copy_stream>> open_stream() noexcept override;
  result<void> lock_pages(std::span<std::byte> whole_pages) noexcept override;
  void unlock_pages(std::span<std::byte> whole_pages) noexcept override;
  result<void> prepare_for_card(byte_view bytes) noexcept override;
  result<exported_range> export_dmabuf(byte_view bytes) noexcept override;
  result<std::unique_ptr<gpu_pages>> allocate(std::size_t size) noexcept override;
  result<std::unique_ptr<gpu_pages>> allocate_shared(std::size_t size) noexcept override;
  result<std::unique_ptr<gpu_pages>> map_shared(const descriptor& file,
                                                std::size_t size) noexcept override;

  /// Whether the library holds a reference to it, as its device's primary context.
  std::atomic<bool> retained = false;

 private:
  result<std::unique_ptr<gpu_event>> record_stream(stream work);
  result<std::unique_ptr<gpu_event>> record_context();
  result<std::unique_ptr<gpu_event>> synchronize_on_thread();
  void synchronize_while_asked() noexcept;
  result<void> require(device_attribute feature, const char* otherwise) const noexcept;
  std::unexpected<error> refusal(const char* why) const noexcept;

  const caller in_;
  const device device_;
  const gpu_facts facts_;

  // For a driver older than 12.5, which cannot mark all of a context's work.
  std::mutex mutex_;
  /// The outcome of the next cuCtxSynchronize, shared with the events that wait for it.
  std::shared_ptr<std::atomic<status>> next_synchronize_;
  bool synchronizing_ = false;
};

/// Takes the descriptor that `call` writes through its argument, and keeps it from children.
template <class Call>
result<descriptor> take_descriptor(const caller& in, Call call) noexcept {
  answer outcome;
  descriptor file = descriptor::open([&] {
    int fd = -1;
    outcome = in.run([&] { return call(&fd); });
    return outcome && ::fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : -1;
  });
  if (!outcome) return in.failed(outcome);
  if (!file) return failure(out_of_memory());
  return file;
}

}  // namespace rdmio::detail::cuda
