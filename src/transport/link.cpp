#include "transport/link.hpp"

namespace rdmio::detail {

// Not inlined, for the same reason as `send_first`.
[[gnu::noinline]] bool link_events::on_lone_message(byte_view /*bytes*/) noexcept { return false; }

link::link(loop_core& loop, link_events& events, link_description description,
           bool packing) noexcept
    : description_(std::move(description)), packing_(packing), loop_(loop), events_(&events) {}

void link_cursor::send_or_hold() noexcept {
  send_or_hold(static_cast<link&>(*this).loop_.turn_number());
}

void link_cursor::on_later_frame() noexcept {
  auto& whole = static_cast<link&>(*this);
  if (!whole.packing_) return send_first();
  holding_ = true;
  whole.flush_later();
}

// Not inlined, or the compiler would guess it for every link and pay for the guess.
[[gnu::noinline]] void link::send_first() noexcept { push(); }

void link::flush_turn() noexcept {
  holding_ = false;
  end_turn();
}

bool link::stop_output() noexcept {
  if (!std::exchange(usable_, false)) return false;
  cursor_at_loss_ = cursor_;
  cursor_ = limit_ = nullptr;
  return true;
}

void link::lose(error cause) noexcept {
  if (!stop_output() || closed()) return;
  loss_ = std::move(cause);
  loss_report_.next = continuation::to<&link::report_loss>(this);
  loop_.make_ready(loss_report_);
}

void link::report_loss() noexcept {
  drain_input();
  if (!closed()) events_->on_lost(std::move(*loss_));
}

void link::close() noexcept {
  if (std::exchange(events_, nullptr) == nullptr) return;
  end_turn();
  disconnect();
  usable_ = false;
  cursor_ = limit_ = nullptr;
  loss_report_.unlink();
  flusher::unlink();
}

void write_set_up_frame(link& out, frame_type type, byte_view payload,
                        std::uint8_t flags) noexcept {
  const std::size_t size = frame_size(payload.size());
  if (!out.reserve(size)) return;
  copy_bytes(start_frame(out.cursor(), {static_cast<std::uint32_t>(payload.size()), type, flags}),
             payload);
  out.append(size);
  out.push();
}

void link::dispose() noexcept {
  close();
  delete this;
}

}  // namespace rdmio::detail
