#include "connection/connection_context.hpp"

#include "connection/gpu/gpu_staging.hpp"

namespace rdmio::detail {

connection_context::connection_context(link& first, path_events& events,
                                       const link_settings& settings, const hello& peer)
    : loop_(&first.loop()),
      path_(first, events),
      has_card_(first.direct() != nullptr && first.direct()->is_card()),
      tuning_{settings.close_timeout, settings.grace_period, settings.zero_copy_threshold,
              peer.card_atomics && has_card_ && card()->has_atomics() &&
                  settings.card_atomics.value_or(card()->has_global_atomics())},
      description_(first.description()) {}

connection_context::~connection_context() = default;

gpu_staging& connection_context::staging() {
  if (!staging_) staging_ = std::make_unique<gpu_staging>(*this);
  return *staging_;
}

void connection_context::note_fallback(const error& cause) noexcept {
  if (stats_.copy_fallbacks++ > 0) return;
  loop_->log().add(log_level::warning, [&] {
    return "connection with " + description_.peer_address +
           ": falls back to copying: " + cause.message();
  });
}

duration connection_context::wait_for_atomics() const noexcept {
  constexpr duration longest = std::chrono::milliseconds(10);
  return tuning_.card_atomics ? std::min(tuning_.grace_period / 2, longest) : duration::zero();
}

void connection_context::start_grace(timer& limit, duration most) noexcept {
  if (limit.running()) return;
  limit.start(*loop_, std::min(tuning_.grace_period, most) - wait_for_atomics(),
              continuation::to<&connection_context::grace_ended>(this));
}

}  // namespace rdmio::detail
