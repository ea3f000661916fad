// The part of `receiver` for receives into a GPU's memory.

#include "connection/connection_context.hpp"
#include "connection/eager/receiver.hpp"
#include "connection/gpu/gpu_receives.hpp"
#include "connection/rendezvous/rendezvous_receiver.hpp"

namespace rdmio::detail {

bool receiver::submit_to_gpu(receive_request& added) noexcept {
  if (gpu_behind(added.home_region) == nullptr)
    return added.refuse({errc::invalid_argument, "cannot receive into a dma-buf"});
  if (ending_ && queue_.empty()) return added.refuse(*ending_);
  if (!gpu_ && !had_memory([this] { gpu_ = std::make_unique<gpu_receives>(context_.staging()); }))
    return added.refuse(out_of_memory());
  // It would take a message, and lose it.
  if (const auto& cause = context_.started_staging().failure()) return added.refuse(*cause);
  if (const auto gated = gpu_->add(added); !gated) return added.refuse(gated.error());
  receives_into_ = true;
  added.filled = 0;
  const bool first = pending().empty();
  added.join(pending_);
  if (first) {
    serve_pending();
  } else if (fetching()) {
    prepare_for(added);
  }
  return false;
}

bool receiver::give_to_gpu(receive_request& asking) noexcept {
  if (next_size() > asking.into.size())
    return !discarding_ && asking.refuse(too_small(asking, next_size()));
  if (!has_message()) return false;
  gpu_->give(asking, take());
  return true;
}

/// The fast path takes any message that it finds, and so must find none behind a receive that waits
/// for its GPU's work.
bool receiver::waits_for_gpu(receive_request& first) noexcept {
  const bool waits = first.what == receive_request::kind::into_device && !gpu_->may_start(first);
  queue_.move_ends_to(waits ? gpu_->hidden_queue : ends_);
  if (waits && queue_.empty()) prepare_for(first);
  return waits;
}

bool receiver::may_fill(const receive_request& asking) const noexcept {
  return asking.what != receive_request::kind::into_device || gpu_->may_fill(asking);
}

void receiver::fill_on_gpu(const receive_request& asking, std::size_t offset,
                           byte_view bytes) noexcept {
  gpu_->fill(asking, offset, bytes);
}

/// A message that comes in fragments is put together in our own memory, so that its receive can
/// let go at any time. The copies to the GPU follow close behind.
void receiver::follow_incoming() noexcept {
  const receive_request* const first = pending().first();
  if (first != nullptr && first->what == receive_request::kind::into_device && incoming_.storage &&
      queue_.empty() && !fetching() && incoming_.size <= first->into.size())
    gpu_->follow(*first, *incoming_.storage, incoming_.filled);
}

block_ptr receiver::take_storage(std::size_t size) noexcept {
  const receive_request* const first = pending().first();
  const bool for_gpu =
      first != nullptr ? first->what == receive_request::kind::into_device : gpu_ && receives_into_;
  return for_gpu ? context_.started_staging().copier.take_staging(size).value_or(nullptr)
                 : pool_.take(size);
}

bool receiver::on_gpu_progress() noexcept {
  while (gpu_) {
    const auto [failed, cause] = gpu_->review();
    if (failed == nullptr) break;
    if (!withdraw(*failed, cause)) return false;
  }
  if (gpu_) serve();
  if (gpu_ && fetching()) offers_->plan();
  return true;
}

void receiver::forget_gpu() noexcept { gpu_.reset(); }

}  // namespace rdmio::detail
