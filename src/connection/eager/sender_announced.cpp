// The part of `sender` for a message that is larger than the window, and so must be asked for.

#include "base/failure.hpp"
#include "connection/eager/sender.hpp"
#include "connection/gpu/gpu_sends.hpp"
#include "memory/heap_pool.hpp"

namespace rdmio::detail {

/// Whether the message at the front may start now. If it has to be, it is announced.
bool sender::may_start(std::size_t size, bool as_offer) noexcept {
  if (front_.reached == stage::announced && size <= window_.size()) {
    // The window has been widened since, so it need not wait for a receive.
    start_over();
    if (!control_.empty()) return false;
  }
  if (!window_open() && !(as_offer && window_.takes_offer())) return false;
  if (front_.reached != stage::waiting) return front_.reached == stage::granted;
  if (size <= window_.size()) return true;
  if (size <= widest_window_) ask_for_window(size);
  if (!send_number_frame(out(), frame_type::announce, size)) return false;
  ++announcements_;
  front_.reached = stage::announced;
  front_.announced = true;
  return false;
}

void sender::start_over() noexcept {
  if (front_.sent > 0 && queue_.front().on_gpu) gpu_->rewind(queue_.front());
  queued_bytes_ += std::exchange(front_, {}).sent;
  control_.post(frame_type::withdraw, 0);
}

bool sender::on_grant(std::uint64_t announcement, bool provisional) noexcept {
  if (announcement > announcements_) return false;
  // A grant may cross the withdrawal of its message.
  if (announcement == announcements_ && front_.reached == stage::announced) {
    front_.reached = stage::granted;
    front_.provisional = provisional;
  }
  pump();
  return true;
}

bool sender::on_resend(std::uint64_t announcement) noexcept {
  if (announcement > announcements_) return false;
  // It may cross a withdrawal too, or an offer, which the peer then takes after all.
  if (announcement == announcements_ && front_.announced) start_over();
  pump();
  return true;
}

/// For a send that is cancelled when the peer may have all of it, or may yet ask for it again. It
/// succeeds, and a copy takes its place.
result<void> sender::keep_copy_of(request& written) noexcept {
  if (!kept_ && !had_memory([this] { kept_ = std::make_unique<copied_message>(); }))
    return failure(out_of_memory());
  kept_->storage = heap_pool::of(loop_).take(written.number);
  if (!kept_->storage) return failure(out_of_memory());
  if (auto copied = copy_parts(loop_, kept_->storage->data, written); !copied) return copied;
  if (written.on_gpu) gpu_->forget(written);
  kept_->bytes = {kept_->storage->data, written.number};
  kept_->parts = {&kept_->bytes, 1};
  kept_->number = written.number;
  written.complete(loop_);
  queue_.push_front(*kept_);
  return {};
}

}  // namespace rdmio::detail
