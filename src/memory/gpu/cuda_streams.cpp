// Events, and the library's own copies.
#include <system_error>
#include <thread>

#include "memory/gpu/cuda_gpu.hpp"

namespace rdmio::detail::cuda {
namespace {

result<bool> as_passed(const caller& in, answer outcome) noexcept {
  if (!outcome && outcome.code != status::not_ready) return in.failed(outcome);
  return outcome.code == status::success;
}

class recorded_event final : public gpu_event {
 public:
  recorded_event(gpu& on, const caller& in) noexcept : gpu_event(on), in_(in) {}
  ~recorded_event() override {
    if (handle_ != nullptr) in_.ask(in_.api.event_destroy, handle_);
  }

  /// `mark` records the event that it is given.
  template <class Mark>
  answer record(Mark mark) noexcept {
    return in_.run([&] {
      event made = nullptr;
      const answer created = in_.api.event_create(&made, event_disable_timing);
      return created ? mark(handle_ = made) : created;
    });
  }

  result<bool> has_passed() noexcept override {
    return as_passed(in_, in_.ask(in_.api.event_query, handle_));
  }

 private:
  const caller in_;
  event handle_ = nullptr;
};

class synchronized_event final : public gpu_event {
 public:
  synchronized_event(cuda_gpu& on, std::shared_ptr<std::atomic<status>> outcome) noexcept
      : gpu_event(on), in_(on.calls()), outcome_(std::move(outcome)) {}

  result<bool> has_passed() noexcept override {
    return as_passed(in_, {outcome_->load(), in_.api.context_synchronize.symbol});
  }

 private:
  const caller& in_;
  std::shared_ptr<std::atomic<status>> outcome_;
};

class cuda_stream final : public copy_stream {
 public:
  explicit cuda_stream(cuda_gpu& on) noexcept : owner_(on), in_(on.calls()) {}
  ~cuda_stream() override {
    if (handle_ == nullptr) return;
    drain();
    in_.ask(in_.api.stream_destroy, handle_);
  }

  answer open() noexcept { return in_.ask(in_.api.stream_create, &handle_, stream_non_blocking); }

  result<std::unique_ptr<gpu_event>> start(std::span<const gpu_copy> copies) noexcept override {
    auto started = or_out_of_memory([&]() -> result<std::unique_ptr<gpu_event>> {
      list(copies);
      auto end = std::make_unique<recorded_event>(owner_, in_);
      const answer outcome = end->record([&](event mark) {
        const answer issued = issue();
        return issued ? in_.api.event_record(mark, handle_) : issued;
      });
      if (!outcome) return in_.failed(outcome);
      return end;
    });
    if (!started) drain();
    return started;
  }

 private:
  /// If this fails, the context has failed, which has ended its copies too.
  void drain() noexcept { in_.ask(in_.api.stream_synchronize, handle_); }

  void list(std::span<const gpu_copy> copies) {
    targets_.clear();
    sources_.clear();
    sizes_.clear();
    for (const gpu_copy& each : copies) {
      if (each.size == 0) continue;  // a batch refuses these
      targets_.push_back(address_of(each.to));
      sources_.push_back(address_of(each.from));
      sizes_.push_back(each.size);
    }
  }

  answer issue() noexcept {
    if (sizes_.size() > 1) {
      // A batch needs 12.8, and may refuse memory that a single copy takes.
      const answer batched = issue_batch();
      if (batched.code != status::not_supported && batched.code != status::invalid_value)
        return batched;
    }
    answer outcome;
    for (std::size_t index = 0; outcome && index < sizes_.size(); ++index)
      outcome = in_.api.copy(targets_[index], sources_[index], sizes_[index], handle_);
    return outcome;
  }

  answer issue_batch() noexcept {
    copy_attributes of_all{.order = source_order::of_stream};
    std::size_t first = 0;
    const answer outcome = in_.api.copy_batch_13(targets_.data(), sources_.data(), sizes_.data(),
                                                 sizes_.size(), &of_all, &first, 1, handle_);
    if (outcome.code != status::not_supported) return outcome;
    std::size_t failed_index = 0;
    return in_.api.copy_batch_12(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(),
                                 &of_all, &first, 1, &failed_index, handle_);
  }

  cuda_gpu& owner_;
  const caller& in_;
  stream handle_ = nullptr;
  std::vector<address> targets_;
  std::vector<address> sources_;
  std::vector<std::size_t> sizes_;
};

}  // namespace

result<std::unique_ptr<copy_stream>> cuda_gpu::open_stream() noexcept {
  return or_out_of_memory([&]() -> result<std::unique_ptr<copy_stream>> {
    auto made = std::make_unique<cuda_stream>(*this);
    if (const answer opened = made->open(); !opened) return in_.failed(opened);
    return made;
  });
}

result<std::unique_ptr<gpu_event>> cuda_gpu::record(std::optional<void*> work) noexcept {
  return or_out_of_memory([&] {
    if (work) return record_stream(static_cast<stream>(*work));
    return record_context();
  });
}

result<std::unique_ptr<gpu_event>> cuda_gpu::record_stream(stream work) {
  // The event must be made in the stream's context, which need not be the memory's.
  caller in_stream = in_;
  capture_status capture = capture_status::none;
  answer outcome = in_.run([&] {
    const answer asked = in_.api.stream_is_capturing(work, &capture);
    if (!asked || capture != capture_status::none) return asked;
    return in_.api.stream_context(work, &in_stream.handle);
  });
  if (!outcome) return in_.failed(outcome);
  if (capture != capture_status::none) {
    return failure(errc::invalid_argument,
                   "GPU " + std::to_string(in_.number) +
                       ": the stream is capturing a graph, and a transfer cannot be part of one");
  }
  auto end = std::make_unique<recorded_event>(*this, in_stream);
  outcome = end->record([&](event mark) { return in_.api.event_record(mark, work); });
  if (!outcome) return in_.failed(outcome);
  return end;
}

result<std::unique_ptr<gpu_event>> cuda_gpu::record_context() {
  auto end = std::make_unique<recorded_event>(*this, in_);
  const answer outcome =
      end->record([&](event mark) { return in_.api.context_record(in_.handle, mark); });
  if (outcome.code == status::not_supported) return synchronize_on_thread();
  if (!outcome) return in_.failed(outcome);
  return end;
}

/// A wait that has begun may miss the latest work, so the event is for the next.
result<std::unique_ptr<gpu_event>> cuda_gpu::synchronize_on_thread() {
  const std::scoped_lock lock(mutex_);
  if (!next_synchronize_)
    next_synchronize_ = std::make_shared<std::atomic<status>>(status::not_ready);
  try {
    if (!synchronizing_) std::thread(&cuda_gpu::synchronize_while_asked, this).detach();
  } catch (const std::system_error& refused) {
    return failure(
        error::from_errno(refused.code().value(), "starting a thread to wait for a GPU"));
  }
  synchronizing_ = true;
  return std::make_unique<synchronized_event>(*this, next_synchronize_);
}

void cuda_gpu::synchronize_while_asked() noexcept {
  std::unique_lock lock(mutex_);
  while (const auto outcome = std::exchange(next_synchronize_, nullptr)) {
    lock.unlock();
    outcome->store(in_.ask(in_.api.context_synchronize).code);
    lock.lock();
  }
  synchronizing_ = false;
}

}  // namespace rdmio::detail::cuda
