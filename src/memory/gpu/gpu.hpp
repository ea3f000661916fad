#pragma once

#include <rdmio/gpu.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

// All that the library needs of a kind of GPU. cuda_gpu.cpp has it for NVIDIA's driver.
// An error names the GPU, the driver's call and its answer. No call changes which GPU the calling
// thread has current.

namespace rdmio::detail {

class gpu;

/// Either end may be the host's memory or a GPU's.
struct gpu_copy {
  std::byte* to;
  const std::byte* from;
  std::size_t size;
};

/// A point in a GPU's work. Thread-safe.
class gpu_event {
 public:
  explicit gpu_event(gpu& on) noexcept : owner(on) {}
  gpu_event(const gpu_event&) = delete;
  virtual ~gpu_event() = default;

  /// It does not wait.
  virtual result<bool> has_passed() noexcept = 0;

  gpu& owner;
};

/// Copies that wait for none of the program's work. One thread uses it at a time.
class copy_stream {
 public:
  virtual ~copy_stream() = default;

  /// They follow those of earlier calls, and have no order among themselves. It may block on
  /// memory that is not locked. If it fails, none of them is running any more.
  virtual result<std::unique_ptr<gpu_event>> start(std::span<const gpu_copy> copies) noexcept = 0;
};

/// GPU memory that the library has allocated or mapped. Destroying it may block.
class gpu_pages {
 public:
  virtual ~gpu_pages() = default;

  std::span<std::byte> bytes;
  /// Of shared ones that this process has made: it opens just these to another.
  descriptor file;
};

struct exported_range {
  descriptor file;
  /// Where the first byte lies in the dma-buf.
  std::uint64_t offset = 0;
};

struct gpu_facts {
  int number = 0;
  std::string name;
  /// As sysfs has it, such as "0000:3b:00.0".
  std::string pci_address;
  /// Whether a kernel sees all that a card has written before it starts, with no flush.
  bool orders_card_writes = false;
  bool can_flush_card_writes = false;
};

/// One GPU as the program has it open. It is never destroyed. Thread-safe.
class gpu {
 public:
  /// Null for the host's memory. It loads no driver that the process has not loaded, and fails if
  /// only the start of `bytes` is a GPU's.
  static result<gpu*> find(byte_view bytes) noexcept;
  /// The same for a stream. Null if the process does not use a GPU.
  static result<gpu*> of_stream(void* stream) noexcept;
  /// These two load the driver. Without one, they fail with `errc::no_device`.
  static result<int> count() noexcept;
  static result<gpu*> open(int number) noexcept;

  virtual const gpu_facts& facts() const noexcept = 0;

  /// Marks the end of what `stream` has been given, or else of all the work. It does not wait.
  virtual result<std::unique_ptr<gpu_event>> record(std::optional<void*> stream) noexcept = 0;
  /// Has later kernels see what cards have written. It does not wait for any work.
  virtual result<void> flush_card_writes() noexcept = 0;

  // The rest may block, and so is not for a loop's thread.

  virtual result<std::unique_ptr<copy_stream>> open_stream() noexcept = 0;
  /// Lets every GPU copy from and to these pages of the host's by itself.
  virtual result<void> lock_pages(std::span<std::byte> whole_pages) noexcept = 0;
  virtual void unlock_pages(std::span<std::byte> whole_pages) noexcept = 0;

  /// Before a card registers them. It is `errc::unsupported`, and says why, if none may.
  virtual result<void> prepare_for_card(byte_view bytes) noexcept = 0;
  /// The file covers whole pages, so it must not leave the process.
  virtual result<exported_range> export_dmabuf(byte_view bytes) noexcept = 0;

  /// As a program's own memory is. It holds anything.
  virtual result<std::unique_ptr<gpu_pages>> allocate(std::size_t size) noexcept = 0;
  /// Zeros that have a `file`. The size is a multiple of 2 MiB.
  virtual result<std::unique_ptr<gpu_pages>> allocate_shared(std::size_t size) noexcept = 0;
  /// Another process's, for reading. They last even if that process frees them or dies.
  virtual result<std::unique_ptr<gpu_pages>> map_shared(const descriptor& file,
                                                        std::size_t size) noexcept = 0;

 protected:
  ~gpu() = default;
};

}  // namespace rdmio::detail
