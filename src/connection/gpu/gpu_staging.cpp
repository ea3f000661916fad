#include "connection/gpu/gpu_staging.hpp"

#include "connection/connection_context.hpp"

namespace rdmio::detail {

gpu_staging::gpu_staging(connection_context& owner)
    : context(owner), copier(owner.loop()->use<gpu_copier>()), ring(*this), sink(*this) {
  wake_later_.next = continuation::to<&gpu_staging::go_on>(this);
}

void gpu_staging::wake() noexcept {
  if (!wake_later_.linked()) context.loop()->make_ready(wake_later_);
}

void gpu_staging::fail(const error& cause) noexcept {
  if (!failure_) failure_ = cause;
  wake();
}

std::optional<arrived_bytes> gpu_staging::find_slot(byte_view reference) const noexcept {
  const auto named = slot_reference::decode(reference);
  if (!named || !ring.peer_pages()) return std::nullopt;
  return arrived_bytes{
      ring.peer_pages()->bytes.subspan(named->slot * slot_reference::slot_size, named->size),
      nullptr, named->slot};
}

void gpu_staging::finish_copies() noexcept {
  copier.finish_copies(this);
  sink.collect();
}

void gpu_staging::finish_all() noexcept {
  finish_copies();
  copier.let_go(this);
}

void gpu_staging::go_on() noexcept {
  if (failure_) context.fail(*failure_);
  ring.pump();
  ahead.pump();
  context.on_gpu_progress();
}

}  // namespace rdmio::detail
