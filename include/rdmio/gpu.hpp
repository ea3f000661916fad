#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/operation.hpp>

#include <memory>
#include <optional>
#include <utility>

namespace rdmio {

namespace detail {
class gpu_event;
struct gpu_access;
}  // namespace detail

/// The work on a GPU that a transfer waits for, before it touches that GPU's memory.
class gpu_stream {
 public:
  /// All that this process has given the GPU so far.
  constexpr gpu_stream() = default;
  /// What one `cudaStream_t` or `CUstream` has been given so far. Null is the default stream.
  constexpr gpu_stream(void* handle) noexcept : scope_(scope::stream), handle_(handle) {}
  /// For memory that no kernel or copy is using, as after a `gpu_fence`.
  static constexpr gpu_stream none() noexcept {
    gpu_stream made;
    made.scope_ = scope::nothing;
    return made;
  }

  /// Whether it is one stream.
  constexpr bool is_named() const noexcept { return scope_ == scope::stream; }

 private:
  friend detail::gpu_access;
  enum class scope { everything, stream, nothing };

  scope scope_ = scope::everything;
  void* handle_ = nullptr;
};

struct memory_location {
  /// The GPU's number, or nothing for the host's memory.
  std::optional<int> gpu;
};

/// Whose memory is at `address`. It loads no driver that the process has not loaded.
[[nodiscard]] result<memory_location> locate(const void* address) noexcept;

/// A point in a GPU's work, for `loop::wait_for`. Any thread may use it, and its copies are the
/// same fence.
class gpu_fence {
 public:
  /// One that has passed.
  gpu_fence() = default;

  /// Marks the end of `work` on the GPU that `bytes` lie on, pinned or not, and does not wait. For
  /// the host's memory it has passed, unless `work` is a named stream.
  [[nodiscard]] static result<gpu_fence> record(const memory_view& bytes,
                                                gpu_stream work = {}) noexcept;

 private:
  friend detail::gpu_access;

  // Shared with the threads that watch it.
  std::shared_ptr<detail::gpu_event> event_;
};

namespace detail {

/// What `.after(stream)` makes of an operation.
template <class Operation>
class [[nodiscard]] behind_stream : public awaitable<behind_stream<Operation>> {
 public:
  using result_type = typename Operation::result_type;

  behind_stream(Operation&& work, gpu_stream stream) : work_(std::move(work)), stream_(stream) {}

  scheduler* home() const noexcept { return work_.home(); }
  bool gives_back() const noexcept { return work_.gives_back(); }

  bool start(const start_context& context) {
    scheduler& loop = home() != nullptr ? *home() : *context.loop;
    loop.stream_of_start = &stream_;
    const bool finished = work_.start(context);
    loop.stream_of_start = nullptr;
    if (!finished) work_.next = continuation::to<&behind_stream::on_finished>(this);
    return finished;
  }

  void cancel(errc why) noexcept { work_.cancel(why); }
  result_type finish() { return work_.finish(); }

 private:
  void on_finished() { this->next(); }

  Operation work_;
  gpu_stream stream_;
};

/// What users can do with every operation that takes GPU memory.
template <class Derived>
struct gpu_ordered {
  /// If its memory is on a GPU, it waits for this work there and not for all of it.
  [[nodiscard]] auto after(gpu_stream work) && {
    return behind_stream<Derived>(std::move(static_cast<Derived&>(*this)), work);
  }
};

}  // namespace detail
}  // namespace rdmio
